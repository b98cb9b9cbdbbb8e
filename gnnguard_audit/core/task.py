"""A task is a level, which says what an item is, and a head, which says what its answer means."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Generator, Tensor

from gnnguard_audit.core.heads import Head
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.schema import EdgeType

if TYPE_CHECKING:
    from gnnguard_audit.core.dataset import Dataset, Labels

# Extra items, targets and weights for one epoch of training: equally many in each.
Draw = Callable[[Generator], tuple[Tensor, Tensor, Tensor]]


class Level(ABC):
    """How the items of one kind are loaded, passed to a model and sampled."""

    item: ClassVar[str]  # such as "node" or "graph pair"; messages use it too
    unit: ClassVar[str]  # what an item is made of: "node" or "graph"
    arity: ClassVar[int]  # the units in an item
    # Whether a student copies its teacher on random graphs too. If not, a fingerprint starts from the data.
    copies_anywhere: ClassVar[bool] = False

    @abstractmethod
    def dataset(self, task: Task, source: Any, where: str) -> Dataset:
        """Check what `load` returned."""

    @abstractmethod
    def arguments(self, query: Query) -> dict[str, Tensor]:
        """The tensors that a model is called with, in order. Edge attributes and weights come last."""

    def rows(self, query: Query, output: Tensor) -> Tensor:
        """[items, columns] from what a model returned for `arguments`. Raises ValueError for a wrong size."""
        return as_rows(output, len(query.items), self.item)

    def lists_pairs(self, query: Query) -> bool:
        """Whether a model is given the pairs of nodes that are asked, and answers for just those."""
        return False

    def whole_rows(self, query: Query) -> int | None:
        """The rows of an answer for the whole graph, where a model may give that in place of its items'."""
        return None

    def layer_rows(self, query: Query) -> set[int]:
        """The numbers of rows that a hidden layer may have, for `layer_of_items`."""
        return {len(query.items), *[query.nodes] * (self.unit == "node" and not query.schema.typed)}

    def layer_of_items(self, query: Query, layer: Tensor) -> Tensor:
        """With a row for each item. A pair of nodes gets those of both, side by side."""
        by_node = self.unit == "node" and not query.schema.typed and len(layer) == query.nodes
        return layer[query.items[:, : self.arity]].flatten(1) if by_node else layer

    def sample_items(self, query: Query, count: int, rng: Generator) -> Tensor:
        """At most `count` items worth asking on these graphs."""
        first, second = query.ends
        if self.arity == 1:
            return torch.randperm(len(first), generator=rng)[:count].sort().values[:, None] + first.start
        if first == second:
            return torch.randint(first.start, first.stop, (count, 2), generator=rng)
        return torch.stack([torch.randint(e.start, e.stop, (count,), generator=rng) for e in query.ends], 1)

    def covering_items(self, query: Query, pairs: int) -> Tensor:
        """Items that use all the units that can be asked equally often: each alone, or so many `pairs`."""
        units, others = (torch.arange(end.start, end.stop) for end in query.ends)
        if self.arity == 1:
            return units[:, None]
        index, count = torch.arange(pairs), len(units)
        if query.ends[0] != query.ends[1]:
            return torch.stack(
                [units[index % count], others[(index % count + index // count) % len(others)]], 1
            )
        # Each unit is paired with its next one, then with its next but one, and so on.
        first = torch.cat([torch.arange(0, count, 2), torch.arange(1, count, 2)])[index % count]
        return units[torch.stack([first, (first + 1 + index // count % max(1, count - 1)) % count], 1)]

    def linear_probe(self, query: Query, rng: Generator) -> Query:
        """Items of an edgeless query whose answers, folded to one row a unit, are linear in the last
        hidden layer."""
        return query.asking(self.sample_items(query, query.units, rng))

    def grid(self, query: Query, rows: int, anchors: int, rng: Generator) -> Tensor | None:
        """Pairs of up to so many units, each with the same few others."""
        if self.arity == 1:
            return None
        first, second = query.ends
        units = others = torch.randperm(len(first), generator=rng) + first.start
        if first != second:
            others = torch.randperm(len(second), generator=rng) + second.start
        return torch.cartesian_prod(units[:rows], others[torch.arange(-anchors, 0) % len(others)])

    def scorable(self, labels: Labels, graph: Query) -> Labels:
        """The labels, with any that the level leaves implicit."""
        return labels

    def draw(self, labels: Labels, graph: Query) -> Draw | None:
        """What training adds to the labels, afresh in each epoch."""
        return None


@dataclass(frozen=True)
class Task:
    name: str
    level: Level
    head: type[Head]  # the data's labels give its width
    node_type: str | None = None  # what is predicted, where several types have labels
    edge_type: EdgeType | str | None = None  # whole, or its relation
    carried: tuple[str, ...] = ()  # what models are asked with, beside `x`, `edge_attr` and `edge_weight`
    every_class: bool = False  # the model has outputs for the classes that are in no split too
    indexed: bool = False  # as in the data's schema, once it is prepared

    def carrying(self, *attributes: str) -> Task:
        return replace(self, carried=tuple(sorted({*self.carried, *attributes})))

    def prepare(self, source: Any, where: str = "data") -> Dataset:
        dataset = self.level.dataset(self, source, where)
        return replace(dataset, task=replace(self, indexed=dataset.graph.schema.indexed))


def as_rows(output: Tensor, count: int, what: str) -> Tensor:
    if output.dim() == 3 and len(output) == 1:
        output = output[0]
    if count == 1 and output.dim() < 2:
        output = output.reshape(1, -1)
    if output.dim() not in (1, 2) or len(output) != count:
        raise ValueError(f"it returned shape {list(output.shape)} for {count} {what}s")
    return output.reshape(count, -1)
