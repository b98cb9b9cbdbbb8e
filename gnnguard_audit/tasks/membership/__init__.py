"""For each level: what can be a member of a training set, and how to train without some members."""

from collections.abc import Mapping

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.tasks.membership.base import MembershipKind
from gnnguard_audit.tasks.membership.graph_pairs import PairMembership
from gnnguard_audit.tasks.membership.graphs import GraphMembership
from gnnguard_audit.tasks.membership.links import EdgeMembership, RatingMembership
from gnnguard_audit.tasks.membership.rows import (
    EdgeLabelMembership,
    EdgesOfGraphs,
    LabelMembership,
    NodeMembership,
    NodesOfGraphs,
)

# By `Level.item`. The first of each is its default.
MEMBERSHIPS: dict[str, tuple[MembershipKind, ...]] = {
    "node": (LabelMembership(), NodeMembership()),
    "node pair": (EdgeMembership(),),
    "embedding pair": (EdgeMembership(),),
    "edge": (RatingMembership(),),
    "graph": (GraphMembership(),),
    "graph pair": (PairMembership(),),
}


def get_membership(dataset: Dataset, kind: str | None = None) -> MembershipKind:
    offered, several = MEMBERSHIPS[dataset.level.item], isinstance(dataset.source, Mapping)
    if dataset.graph.schema.sparse and dataset.level.item == "node" and (several or kind == "node"):
        remedy = "Give `edge_index` in `load`, and apply `ToSparseTensor` in `train`."
        raise AuditError("privacy", "nodes cannot be taken out of an `adj_t`", remedy)
    if dataset.graph.schema.on_edges:
        offered = (EdgesOfGraphs() if several else EdgeLabelMembership(),)
    elif several and dataset.level.item == "node":
        offered = (NodesOfGraphs(),)
    for membership in offered:
        if kind in (None, membership.kind):
            return membership
    cause = f"'{kind}' does not apply to {dataset.task.name} here: a member is one {offered[0].item}"
    raise AuditError("privacy.membership", cause, "Remove that key.")
