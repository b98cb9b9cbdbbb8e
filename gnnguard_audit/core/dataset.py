"""A data set as the rest of the package sees it."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor
from torch_geometric.data import Data

from gnnguard_audit.core.graph import EDGE_VALUES
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.core.heads import Head
from gnnguard_audit.core.outputs import Output
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.task import Level, Task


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
    task: Task
    source: Any  # what the owner's `train` receives
    head: Head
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
        return digest(self.task.name, self.source, *[self.graph.features] * self.made_x)

    @cached_property
    def attributes(self) -> tuple[str, ...]:
        """What the source's graphs hold beside a query's nodes and edges, such as `y` and `pos`."""
        first = self.source["train"] if isinstance(self.source, Mapping) else self.source
        while not isinstance(first, Data):  # a list of graphs, or of (graph, graph, score)
            first = next(iter(first))
        carried = {"x", "edge_index", *EDGE_VALUES, "num_nodes", "ptr", "random_x"}
        return tuple(sorted(set(first.keys()) - carried))

    @property
    def level(self) -> Level:
        return self.task.level

    @cached_property
    def labelled(self) -> Labels:
        return Labels.join(self.train, self.val, self.test)

    @property
    def held_out(self) -> Labels:
        """The labels to score a model on. The training labels only where there are no others."""
        return self.level.scorable(self.test or self.val or self.train, self.graph)

    def source_on(self, device: torch.device | str) -> Any:
        """A copy for the owner's code, which is free to change it."""
        source = copy.deepcopy(tuple(self.source.values()) if self.in_order else self.source)
        return source if torch.device(device).type == "cpu" else _moved(source, device)


def _moved(source: Any, device: torch.device | str) -> Any:
    if isinstance(source, dict):
        return {name: _moved(part, device) for name, part in source.items()}
    if isinstance(source, tuple):
        return tuple(_moved(part, device) for part in source)
    if isinstance(source, list | torch.utils.data.Dataset):
        return [_moved(part, device) for part in cast(Any, source)]
    return source.to(device) if hasattr(source, "to") else source
