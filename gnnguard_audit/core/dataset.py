"""A data set as the rest of the package sees it."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import torch
from torch import Generator, Tensor
from torch.overrides import TorchFunctionMode

from gnnguard_audit.core.domains import Domain
from gnnguard_audit.core.hashing import digest, generator
from gnnguard_audit.core.heads import Head
from gnnguard_audit.core.outputs import Output
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.sampling import LARGE_GRAPH_ITEMS, MOST_ITEMS, is_large, within_reach
from gnnguard_audit.core.task import Level, Task


@dataclass(frozen=True, eq=False)
class Labels:
    items: Tensor  # [items, arity], into `Dataset.graph`
    y: Tensor  # [items], or [items, width] where an item has several

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: Tensor) -> Labels:
        return Labels(self.items[index], self.y[index])

    @staticmethod
    def join(*parts: Labels | None) -> Labels:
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
    ids: Sequence[str] | None = None  # what those tables call each of the graph's units
    made_real: bool = False  # its reader made real numbers of all features, even of whole ones
    every_class: int = 0  # the number of classes with those that are in no split, if that is more

    @cached_property
    def digest(self) -> str:
        task = self.task
        chosen = [part for part in (task.node_type, task.edge_type, task.carried) if part]
        return digest(task.name, self.source, *[self.graph.features] * self.made_x, *chosen)

    @cached_property
    def domains(self) -> tuple[Domain, ...]:
        """Of each node type's features."""
        graph = self.graph
        spans = (graph.nodes_of(kind) for kind in graph.stores.node_types)
        return tuple(Domain.of(graph.features[span.start : span.stop]) for span in spans)

    def query(self, items: Tensor) -> Query:
        """On the whole graph or, where that is too large for one forward pass, on sampled neighbourhoods."""
        return within_reach(self.graph.asking(items))

    @cached_property
    def sampled_items(self) -> Tensor:
        """As many of `graph`'s items as one forward pass takes."""
        items = self.graph.items
        chosen = self.affordable(len(items), generator("sample"))
        return items if len(chosen) == len(items) else items[chosen]

    @cached_property
    def sample(self) -> Query:
        """The query for those: on all but very large data, `graph` itself."""
        whole = self.sampled_items is self.graph.items and not is_large(self.graph)
        return self.graph if whole else self.query(self.sampled_items)

    def affordable(self, count: int, rng: Generator) -> Tensor:
        """The places of as many of so many items as one query may ask for."""
        most = LARGE_GRAPH_ITEMS if is_large(self.graph) else MOST_ITEMS
        return (
            torch.arange(count)
            if count <= most
            else torch.randperm(count, generator=rng)[:most].sort().values
        )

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
        with _CloningSparse():
            source = copy.deepcopy(tuple(self.source.values()) if self.in_order else self.source)
        return source if torch.device(device).type == "cpu" else _moved(source, device)


class _CloningSparse(TorchFunctionMode):
    """Torch cannot deep-copy a CSR tensor, such as `adj_t`. A clone is also quicker for all the others."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and type(args[0]) is Tensor and not args[0].requires_grad:
            return args[0].clone()
        return func(*args, **(kwargs or {}))


def _moved(source: Any, device: torch.device | str) -> Any:
    if isinstance(source, dict):
        return {name: _moved(part, device) for name, part in source.items()}
    if isinstance(source, tuple):
        return tuple(_moved(part, device) for part in source)
    if isinstance(source, list | torch.utils.data.Dataset):
        return [_moved(part, device) for part in cast(Any, source)]
    return source.to(device) if hasattr(source, "to") else source
