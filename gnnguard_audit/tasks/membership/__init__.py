"""For each level: what can be a member of a training set, and how to train without some members."""

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.task import Task
from gnnguard_audit.tasks.membership.base import MembershipKind
from gnnguard_audit.tasks.membership.graph_pairs import PairMembership
from gnnguard_audit.tasks.membership.graphs import GraphMembership
from gnnguard_audit.tasks.membership.links import EdgeMembership
from gnnguard_audit.tasks.membership.nodes import LabelMembership, NodeMembership

# By `Level.item`. The first of each is its default.
MEMBERSHIPS: dict[str, tuple[MembershipKind, ...]] = {
    "node": (LabelMembership(), NodeMembership()),
    "node pair": (EdgeMembership(),),
    "graph": (GraphMembership(),),
    "graph pair": (PairMembership(),),
}


def get_membership(task: Task, kind: str | None = None) -> MembershipKind:
    offered = MEMBERSHIPS[task.level.item]
    for membership in offered:
        if kind in (None, membership.kind):
            return membership
    cause = f"'{kind}' does not apply to {task.name}, where a member is a whole {offered[0].item}"
    raise AuditError("privacy.membership", cause, "Remove that key.")
