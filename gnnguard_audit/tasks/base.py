"""The task boundary, and a data set as the rest of the package sees it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, cast

import torch
from torch import Generator, Tensor
from torch_geometric.data import Data

from gnnguard_audit.hashing import digest
from gnnguard_audit.models.builtin.network import Network
from gnnguard_audit.query import EDGE_VALUES, Query
from gnnguard_audit.settings.recipe import Architecture, Output, Pooling, Training
from gnnguard_audit.tasks.spaces import Space


@dataclass(frozen=True, eq=False)
class Labels:
    items: Tensor  # [items, arity], into `Dataset.graph`
    y: Tensor  # [items]

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: Tensor) -> "Labels":
        return Labels(self.items[index], self.y[index])

    @staticmethod
    def join(*parts: "Labels | None") -> "Labels":
        present = [part for part in parts if part is not None]
        return Labels(torch.cat([p.items for p in present]), torch.cat([p.y for p in present]))


@dataclass(frozen=True, eq=False)
class Dataset:
    task: "Task"
    source: Any  # what the owner's `train` receives
    space: Space
    graph: Query  # all the splits' graphs, asking for all that a thief could ask on them
    train: Labels
    val: Labels | None
    test: Labels | None
    random_attributes: bool = False  # the data has none of its own
    in_order: bool = False  # `train` receives the splits as a tuple, as `load` returned them
    made_x: bool = False  # the features in `graph` are those that the recipe makes, not the source's
    own_output: Output | None = None  # the kind that the owner's modules give; default: worked out for each
    tables: dict[str, Any] | None = None  # where it was read from tables: the columns used and left out

    @cached_property
    def digest(self) -> str:
        return digest(self.task.name, self.source, *[self.graph.x] * self.made_x)

    @cached_property
    def attributes(self) -> tuple[str, ...]:
        """What the source's graphs hold beside a query's nodes and edges, such as `y` and `pos`."""
        first = self.source["train"] if isinstance(self.source, Mapping) else self.source
        while not isinstance(first, Data):  # a list of graphs, or of (graph, graph, score)
            first = next(iter(first))
        carried = {"x", "edge_index", *EDGE_VALUES, "num_nodes", "ptr", "random_x"}
        return tuple(sorted(set(first.keys()) - carried))

    @property
    def features(self) -> int:
        return self.graph.x.shape[1]

    @cached_property
    def labelled(self) -> Labels:
        return Labels.join(self.train, self.val, self.test)

    @property
    def held_out(self) -> Labels:
        """The labels to score a model on. The training labels only where there are no others."""
        return self.task.scorable(self.test or self.val or self.train, self.graph)

    def source_on(self, device: torch.device | str) -> Any:
        """A copy for the owner's code, which is free to change it."""
        source = copy.deepcopy(tuple(self.source.values()) if self.in_order else self.source)
        return source if torch.device(device).type == "cpu" else _moved(source, device)


# Extra items, targets and weights for one epoch: equally many in each.
Draw = Callable[[Generator], tuple[Tensor, Tensor, Tensor]]


class Task(ABC):
    """How one task is loaded, queried and trained."""

    name: ClassVar[str]
    unit: ClassVar[str]  # what an item is made of: "node" or "graph"
    arity: ClassVar[int]  # units in an item
    item: ClassVar[str]  # what reports call an item
    # What an ordinary model of this task is like: the sizes and the training of independents and students.
    shapes: ClassVar[tuple[Architecture, ...]]
    training: ClassVar[Training]
    # Whether a student copies its teacher on random graphs too. If not, a fingerprint starts from the data.
    copies_anywhere: ClassVar[bool] = False
    flat_x = False  # models take `x` as [nodes], as an embedding does. A query holds it as one column.

    def on(self, graph: Any) -> Self:
        """The task, for models that take `x` in the shape that this graph has it."""
        if graph.x.dim() == 2:
            return self
        task = copy.copy(self)
        task.flat_x = True
        return task

    def features(self, query: Query) -> Tensor:
        return query.x.squeeze(1) if self.flat_x else query.x

    @property
    def poolings(self) -> tuple[Pooling, ...]:
        return tuple(dict.fromkeys(shape.pooling for shape in self.shapes))

    @abstractmethod
    def prepare(self, source: Any, where: str = "data") -> Dataset:
        """Check what `load` returned."""

    @abstractmethod
    def network(self, architecture: Architecture, features: int, width: int) -> Network:
        """A new, untrained built-in model."""

    @abstractmethod
    def arguments(self, query: Query) -> dict[str, Tensor]:
        """The tensors that a model is called with, in order. Edge attributes and weights come last."""

    def rows(self, query: Query, output: Tensor) -> Tensor:
        """[items, columns] from what a model returned for `arguments`. Raises ValueError for a wrong size."""
        return as_rows(output, len(query.items), self.item)

    def sample_items(self, query: Query, count: int, rng: Generator) -> Tensor:
        """At most `count` items worth asking on these graphs."""
        if self.arity == 1:
            return torch.randperm(query.units, generator=rng)[:count].sort().values[:, None]
        return torch.randint(query.units, (count, self.arity), generator=rng)

    def linear_probe(self, query: Query, rng: Generator) -> Query:
        """Items of an edgeless query whose answers, folded to one row a unit, are linear in the last
        hidden layer."""
        return query.asking(self.sample_items(query, query.units, rng))

    def scorable(self, labels: Labels, graph: Query) -> Labels:
        """The labels, with any that the task leaves implicit."""
        return labels

    def draw(self, labels: Labels, graph: Query) -> Draw | None:
        """What training adds to the labels, afresh in each epoch."""
        return None


def as_rows(output: Tensor, count: int, what: str) -> Tensor:
    if output.dim() == 3 and len(output) == 1:
        output = output[0]
    if count == 1 and output.dim() < 2:
        output = output.reshape(1, -1)
    if output.dim() not in (1, 2) or len(output) != count:
        raise ValueError(f"it returned shape {list(output.shape)} for {count} {what}s")
    return output.reshape(count, -1)


def edgeless(query: Query) -> Query:
    return query.keep_edges(torch.zeros(0, dtype=torch.long))


def as_query(graph: Any, items: Tensor) -> Query:
    values = {name: getattr(graph, name, None) for name in ("edge_attr", "edge_weight")}
    return standard(Query(graph.x, graph.edge_index.long(), items, **values))


def standard(query: Query) -> Query:
    """In single precision, with `x` in columns."""
    query = replace(query, x=query.x.reshape(query.nodes, -1))
    return replace(query, **{k: v.float() for k, v in query.tensors().items() if v.is_floating_point()})


def _moved(source: Any, device: torch.device | str) -> Any:
    if isinstance(source, dict):
        return {name: _moved(part, device) for name, part in source.items()}
    if isinstance(source, tuple):
        return tuple(_moved(part, device) for part in source)
    if isinstance(source, list | torch.utils.data.Dataset):
        return [_moved(part, device) for part in cast(Any, source)]
    return source.to(device) if hasattr(source, "to") else source
