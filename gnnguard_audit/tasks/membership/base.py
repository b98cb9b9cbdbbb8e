"""The boundary between a task and the privacy audit."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Generator, Tensor

from gnnguard_audit.core.dataset import Dataset, Labels
from gnnguard_audit.core.query import Query


@dataclass(frozen=True, eq=False)
class Selection:
    """The candidates that one model trains on. The others are withheld, and carry a random label."""

    candidates: Labels
    chosen: Tensor  # [candidates] booleans
    decoys: Tensor  # [candidates] labels

    @property
    def kept(self) -> Labels:
        return self.candidates[self.chosen]

    @property
    def withheld(self) -> Labels:
        return Labels(self.candidates.items, self.decoys)[~self.chosen]


class MembershipKind(ABC):
    """One meaning of "was in the training set"."""

    kind: ClassVar[str]
    item: ClassVar[str]  # what reports call a member
    meaning: ClassVar[str]
    columns: ClassVar[tuple[str, ...]]  # the names of an item's numbers, in the table of scores
    on_nodes: ClassVar[bool] = (
        False  # whether members are nodes, so that a model can be queried on other edges
    )

    def members(self, dataset: Dataset) -> Labels:
        return self._distinct(dataset, dataset.train)

    def non_members(self, dataset: Dataset) -> Labels:
        """Test items that are in no other split. Validation items steer training, so they are neither."""
        test = dataset.test or dataset.train
        seen = self.keys(dataset, Labels.join(dataset.train, dataset.val).items)
        return self._distinct(dataset, test[~torch.isin(self.keys(dataset, test.items), seen)])

    def keys(self, dataset: Dataset, items: Tensor) -> Tensor:
        """One number an item, the same for two that are the same member."""
        return items[:, 0] * dataset.graph.units + items[:, -1]

    def numbers(self, dataset: Dataset, items: Tensor) -> Tensor:
        """The items as the owner numbers them: each node or edge within its own type."""
        return items

    @abstractmethod
    def keeping(self, dataset: Dataset, selection: Selection) -> Dataset:
        """The data of one reference model: its `source`, and the same as labels and `graph`."""

    def graph(self, dataset: Dataset, candidates: Labels) -> Query:
        """What an attacker queries. It must not itself show which candidates are members."""
        return dataset.graph

    @abstractmethod
    def traits(self, dataset: Dataset, candidates: Labels) -> dict[str, Tensor]:
        """[candidates] values that need no model; NaN where one is undefined. `class` is a category."""

    def non_links(self, dataset: Dataset, candidates: Labels, rng: Generator) -> Tensor:
        """Items to hold the candidates against, where a model's scores may only rank and be no log-odds."""
        return candidates.items[:0]

    def points(self, dataset: Dataset) -> Tensor | None:
        """[units, features], where each item is one unit."""
        return None

    def homophily(self, dataset: Dataset) -> float | None:
        """Of the edges between labelled nodes, the share that join two of one class."""
        return None

    def with_graph(self, dataset: Dataset, graph: Query) -> Dataset:
        """The same data on other edges. Only where `on_nodes`."""
        raise NotImplementedError

    def _distinct(self, dataset: Dataset, labels: Labels) -> Labels:
        first = np.unique(self.keys(dataset, labels.items).numpy(), return_index=True)[1]
        return labels[torch.from_numpy(first)]


class Listed(MembershipKind):
    """Splits that are lists. What is withheld moves to the test split, where `train` should not look."""

    @abstractmethod
    def entries(self, dataset: Dataset) -> list[Any]:
        """What the source holds for each training label, and then for each test label."""

    @abstractmethod
    def relabelled(self, entry: Any, y: Tensor) -> Any: ...

    def keeping(self, dataset: Dataset, selection: Selection) -> Dataset:
        labels, entries = Labels.join(dataset.train, dataset.test), self.entries(dataset)
        keys, withheld = self.keys(dataset, labels.items), selection.withheld
        kept = torch.isin(keys, self.keys(dataset, selection.kept.items))
        by_key = dict(zip(keys.tolist(), entries, strict=True))
        test = zip(self.keys(dataset, withheld.items).tolist(), withheld.y, strict=True)
        parts = {
            "train": [entries[row] for row in kept.nonzero()[:, 0].tolist()],
            "test": [self.relabelled(by_key[key], y) for key, y in test],
        }
        if not parts["test"]:
            del parts["test"]
        return replace(dataset, source={**dataset.source, **parts}, train=labels[kept], test=None)


def label_trait(dataset: Dataset, candidates: Labels) -> dict[str, Tensor]:
    y = candidates.y
    if y.dim() > 1:
        return {"first target": y[:, 0]} if dataset.head.numeric else {"positive labels": y.nansum(1)}
    return {"class" if dataset.head.has_classes else "score": y}


def degrees(graph: Query) -> Tensor:
    """[nodes]: the edges at either end, halved, so that an undirected edge counts once."""
    return graph.edge_index.flatten().bincount(minlength=graph.nodes) / 2


def graph_sizes(graph: Query) -> tuple[Tensor, Tensor]:
    """[graphs] node counts and mean degrees."""
    assert graph.batch is not None
    nodes = graph.batch.bincount()
    return nodes.float(), graph.batch.bincount(degrees(graph)) / nodes
