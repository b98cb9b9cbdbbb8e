"""Who is audited, and which of them each reference model trains on. All of it follows from a seed."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from gnnguard_audit.core.dataset import Dataset, Labels
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.recent import recent
from gnnguard_audit.core.sampling import LARGE_GRAPH_ITEMS, is_large, within_reach
from gnnguard_audit.privacy.calibration import calibrated
from gnnguard_audit.privacy.rewiring import rewired
from gnnguard_audit.recipes.inputs import Inputs
from gnnguard_audit.tasks.membership import get_membership
from gnnguard_audit.tasks.membership.base import MembershipKind, Selection

WITH_EDGES, WITHOUT_EDGES = VIEWS = ("with edges", "without edges")
# As many non-members as members keep the pool's training sets the target's size; but placing a
# threshold at 1% false positives takes some hundreds.
NON_MEMBERS = 400
FEWEST_MEMBERS = 8
ITEMS_A_CALL = 8192


@dataclass(frozen=True, eq=False)
class Cohort:
    """The candidates: every member and a sample of non-members, in an order that does not tell them apart."""

    dataset: Dataset
    membership: MembershipKind
    labels: Labels
    member: Tensor  # [candidates] booleans
    graph: Query  # the data's own, as the model is fed it
    erased: Labels | None = None  # items that the target should have forgotten. They are no members

    def __len__(self) -> int:
        return len(self.labels)

    @functools.cached_property
    def asked_graph(self) -> Query:
        return self.membership.graph(replace(self.dataset, graph=self.graph), self.labels)

    @functools.cached_property
    def queries(self) -> dict[str, list[Query]]:
        """Each view's calls. A batch holds a copy of a graph for each item, so it is asked in parts, as a
        large graph is."""
        graph = self.asked_graph
        non_links = self.membership.non_links(self.dataset, self.labels, generator("non-links"))
        asked = torch.cat([self.labels.items, non_links])
        most = LARGE_GRAPH_ITEMS if is_large(graph) else len(asked) if graph.batch is None else ITEMS_A_CALL
        calls = [within_reach(graph.asking(items)) for items in asked.split(most)]
        return {WITH_EDGES: calls, WITHOUT_EDGES: [call.without_edges() for call in calls]}

    @functools.cached_property
    def traits(self) -> dict[str, Tensor]:
        return self.membership.traits(self.dataset, self.labels)

    @functools.cached_property
    def label_stock(self) -> Tensor:
        """What random labels are drawn from."""
        return self.dataset.level.scorable(self.dataset.labelled, self.dataset.graph).y

    @functools.cached_property
    def is_erased(self) -> Tensor:
        """[candidates] booleans."""
        return self.among(self.erased)

    def among(self, labels: Labels | None) -> Tensor:
        """[candidates] booleans."""
        return _among(self.membership, self.dataset, self.labels, labels)

    def selection(self, chosen: Tensor, name: object, y: Tensor | None = None) -> Selection:
        """The chosen candidates, with their own labels or with `y`. `name` decides the random labels."""
        labels = self.labels if y is None else Labels(self.labels.items, y)
        return Selection(labels, chosen, self.random_labels(len(self), "decoys", name), y is not None)

    def without_erased(self, selection: Selection) -> Selection:
        """Erased items that are no candidates are withheld from every model."""
        if self.erased is None or self.is_erased.any():
            return selection
        return selection.withholding(self.erased, self.random_labels(len(self.erased), "erased"))

    def random_labels(self, count: int, *name: object) -> Tensor:
        return self.label_stock[torch.randint(len(self.label_stock), (count,), generator=generator(*name))]

    def logits(self, ask: Callable[[Query], Tensor], view: str) -> Tensor:
        """[candidates, width], from a model's logits on the view's calls."""
        answers = torch.cat([ask(query).cpu() for query in self.queries[view]])
        own, non_links = answers[: len(self)], answers[len(self) :]
        return calibrated(own, non_links) if len(non_links) else own

    def confidence(self, logits: Tensor) -> Tensor:
        return self.dataset.head.confidence(logits, self.labels.y, self.dataset.train.y)


@dataclass(frozen=True)
class Design:
    kind: str | None  # of membership
    seed: int
    rewired: bool = False
    inputs: Inputs = field(default_factory=Inputs)
    erased: tuple[bytes, ...] = ()  # the columns of the erased items' `numbers`, as 64-bit integers
    asks_erased: bool = False  # they are candidates too

    def named_items(self, dataset: Dataset) -> Labels:
        numbers = torch.from_numpy(np.stack([np.frombuffer(column, np.int64) for column in self.erased], 1))
        return get_membership(dataset, self.kind).named(dataset, numbers)[0]

    def erased_items(self, dataset: Dataset) -> Labels | None:
        """Validation items are left out, since no model trains on them."""
        if not self.erased:
            return None
        membership, named = get_membership(dataset, self.kind), self.named_items(dataset)
        steering = _among(membership, dataset, named, dataset.val)
        return named[~steering | _among(membership, dataset, named, dataset.train)]

    @recent
    def cohort(self, dataset: Dataset) -> Cohort:
        membership = get_membership(dataset, self.kind)
        erased = self.erased_items(dataset)
        members, others = (
            labels[~_among(membership, dataset, labels, erased)]
            for labels in (membership.members(dataset), membership.non_members(dataset))
        )
        if len(members) < FEWEST_MEMBERS:
            cause = f"the training set has {len(members)} {membership.item}s"
            raise AuditError("data", cause, f"A privacy audit needs at least {FEWEST_MEMBERS}.")
        sample = torch.randperm(len(others), generator=generator("non-members", self.seed))
        labels = Labels.join(
            members, others[sample[: max(len(members), NON_MEMBERS)]], erased if self.asks_erased else None
        )
        order = membership.keys(dataset, labels.items).argsort()
        if self.rewired:
            dataset = membership.with_graph(dataset, rewired(dataset, generator("rewiring", self.seed)))
        graph = self.inputs.on(dataset.graph, edges=membership.on_nodes and not self.rewired)
        return Cohort(dataset, membership, labels[order], order < len(members), graph, erased)


def _among(membership: MembershipKind, dataset: Dataset, labels: Labels, others: Labels | None) -> Tensor:
    keys = membership.keys(dataset, labels.items)
    return torch.isin(keys, membership.keys(dataset, others.items) if others else keys[:0])


@dataclass(frozen=True)
class Choice:
    """One reference model's training set, as an edit of the data.

    `pool`: each round splits the candidates at random into `parts`, one for each model. `twin`: the members.
    `unerased`: the members and the erased items.
    `f` and `g`: half of the members, which they share, and one of the other two quarters each.
    """

    design: Design
    plan: Literal["pool", "twin", "unerased", "f", "g"]
    round: int
    part: int = 0
    parts: int = 2

    @property
    def name(self) -> tuple[object, ...]:
        """What its random draws follow from. A changed recipe or graph is tried on the same draws."""
        return self.design.seed, self.plan, self.round, self.part, self.parts

    def chosen(self, cohort: Cohort) -> Tensor:
        if self.plan == "twin":
            return cohort.member
        if self.plan == "unerased":
            return cohort.member | cohort.is_erased
        if self.plan == "pool":
            place = torch.randperm(len(cohort), generator=generator("deal", self.design.seed, self.round))
            return place % self.parts == self.part
        place = torch.randperm(int(cohort.member.sum()), generator=generator("quarters", self.design.seed))
        return cohort.member.masked_scatter(cohort.member, place % 4 != (0 if self.plan == "g" else 1))

    def selection(self, cohort: Cohort) -> Selection:
        return cohort.selection(self.chosen(cohort), self.name)

    def __call__(self, dataset: Dataset) -> Dataset:
        cohort = self.design.cohort(dataset)
        return cohort.membership.keeping(cohort.dataset, cohort.without_erased(self.selection(cohort)))
