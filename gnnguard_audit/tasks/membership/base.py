"""The boundary between a task and the privacy audit."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Generator, Tensor

from gnnguard_audit.core.conversion import LABELS, as_query, store_edges
from gnnguard_audit.core.dataset import Dataset, Labels
from gnnguard_audit.core.query import Query
from gnnguard_audit.tasks.membership.ties import Ties


@dataclass(frozen=True, eq=False)
class Selection:
    """The candidates that one model trains on. The others are withheld, and carry a random label."""

    candidates: Labels
    chosen: Tensor  # [candidates] booleans
    decoys: Tensor  # [candidates] labels
    relabelled: bool = False  # the candidates' labels are not the data's own. Only where a kind `relabels`

    @property
    def kept(self) -> Labels:
        return self.candidates[self.chosen]

    @property
    def withheld(self) -> Labels:
        return Labels(self.candidates.items, self.decoys)[~self.chosen]

    @property
    def changed(self) -> Labels:
        """The labels that take the place of the data's own."""
        return Labels.join(self.withheld, self.kept if self.relabelled else None)

    def withholding(self, more: Labels, decoys: Tensor) -> Selection:
        chosen = torch.cat([self.chosen, torch.zeros(len(more), dtype=torch.bool)])
        return Selection(
            Labels.join(self.candidates, more), chosen, torch.cat([self.decoys, decoys]), self.relabelled
        )


class MembershipKind(ABC):
    """One meaning of "was in the training set"."""

    kind: ClassVar[str]
    item: ClassVar[str]  # what reports call a member
    meaning: ClassVar[str]
    columns: ClassVar[tuple[str, ...]]  # the names of an item's numbers, in the table of scores
    on_nodes: ClassVar[bool] = False  # members are nodes, so that a model can be queried on other edges
    of_links: ClassVar[bool] = False  # members are the graph's own links
    relabels: ClassVar[bool] = True  # a member can be given another label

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

    def named(self, dataset: Dataset, numbers: Tensor) -> tuple[Labels, Tensor]:
        """The labelled items that begin with these rows of `numbers`, and a mask of the rows that name
        any."""
        known = self._distinct(dataset, self._labelled(dataset))
        own = self.numbers(dataset, known.items)[:, : numbers.shape[1]]
        places = torch.zeros(len(own) + len(numbers), dtype=torch.long)
        for column in torch.cat([own, numbers]).T:
            places = (places * len(places) + column.unique(return_inverse=True)[1]).unique(
                return_inverse=True
            )[1]
        have, asked = places.split([len(own), len(numbers)])
        return known[torch.isin(have, asked)], torch.isin(asked, have)

    @abstractmethod
    def keeping(self, dataset: Dataset, selection: Selection) -> Dataset:
        """The data of one reference model: its `source`, and the same as labels and `graph`."""

    def ties(self, dataset: Dataset, members: Labels, rng: Generator) -> Ties | None:
        """Who is linked to whom, for a model of one graph whose answers may show that."""
        return None

    def without_links(self, dataset: Dataset, selection: Selection, keys: Tensor) -> Dataset:
        """As `keeping`, without the edges of these `pair_keys`. Only where it has `ties`."""
        raise NotImplementedError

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

    def _labelled(self, dataset: Dataset) -> Labels:
        return dataset.labelled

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
        rows, train = kept.nonzero()[:, 0].tolist(), labels[kept]
        if selection.relabelled:
            own, order = self.keys(dataset, selection.kept.items).sort()
            train = Labels(train.items, selection.kept.y[order[torch.searchsorted(own, keys[kept])]])
            for row, y in zip(rows, train.y, strict=True):
                entries[row] = self.relabelled(entries[row], y)
        parts = {
            "train": [entries[row] for row in rows],
            "test": [self.relabelled(by_key[key], y) for key, y in test],
        }
        if not parts["test"]:
            del parts["test"]
        return replace(dataset, source={**dataset.source, **parts}, train=train, test=None)


def edit_edges(data: Any, dataset: Dataset, change: Callable[[Query], Query]) -> None:
    """Every attribute of the edges has to follow them, not only those that the model reads."""
    schema = dataset.graph.schema
    others = [name for name in schema.absent if not LABELS.fullmatch(name)]
    others += ["edge_label"] * schema.typed  # `ToUndirected` copies it to the reverse edges
    store_edges(data, change(replace(as_query([data], (*dataset.task.carried, *others)), schema=schema)))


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
