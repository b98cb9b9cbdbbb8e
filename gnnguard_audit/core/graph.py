"""A graph, or a batch of graphs, with any types and attributes. Every edit of a graph is a method here."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

# The types of a plain graph.
NODE = "node"
EDGE = (NODE, "to", NODE)
EDGE_VALUES = ("edge_attr", "edge_weight")
STRUCTURE = ("edge_index", "batch", "num_nodes")


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes are numbered through their types in order, and so are edges. An edit returns a new graph.

    Each node type has at least one attribute, and each attribute a row for each node or edge of its store. In
    a batch, each node store has an ascending `batch`. A *unit* is a graph of a batch, or else a node.
    """

    stores: HeteroData

    @cached_property
    def nodes(self) -> int:
        return sum(self._node_counts.values())

    @property
    def edges(self) -> int:
        return self.edge_index.shape[1]

    @cached_property
    def units(self) -> int:
        return self.nodes if self.batch is None else int(self.batch.max()) + 1

    @cached_property
    def batch(self) -> Tensor | None:
        """[nodes]: the graph that each belongs to."""
        parts = [store.get("batch") for store in self.stores.node_stores]
        return None if parts[0] is None else _joined(parts)

    @cached_property
    def edge_index(self) -> Tensor:
        if len(self._node_counts) == 1:
            return _joined([store.edge_index for store in self.stores.edge_stores], 1)
        return torch.cat([s.edge_index + self._ends(kind) for kind, s in self.stores.edge_items()], 1)

    @cached_property
    def node_types(self) -> Tensor:
        """[nodes]: the number of each one's type."""
        return torch.repeat_interleave(torch.tensor(list(self._node_counts.values())))

    @cached_property
    def peer_groups(self) -> Tensor:
        """[nodes] ascending numbers, equal for nodes of one type in one graph."""
        return self.node_types if self.batch is None else self.node_types * self.units + self.batch

    @cached_property
    def features(self) -> Tensor:
        """[nodes, width]: all the node attributes side by side. A type has zeros in the others' columns."""
        blocks = [
            _joined([v if v.dim() == 2 else v.reshape(len(v), _width(v)) for _, v in _values(store)], 1)
            for store in self.stores.node_stores
        ]
        return blocks[0] if len(blocks) == 1 else torch.block_diag(*blocks)

    @property
    def width(self) -> int:
        return self.features.shape[1]

    def with_features(self, features: Tensor) -> Self:
        """Splits `features` back into the attributes. If there is only one, its width and dtype may
        change."""
        stores, column = copy.copy(self.stores), 0
        for store, rows in zip(stores.node_stores, self._by_node_type(features), strict=True):
            for name, old in list(_values(store)):
                if _width(old) == self.width:
                    store[name] = rows[:, 0] if old.dim() == 1 == rows.shape[1] else rows
                    continue
                new, column = rows[:, column : column + _width(old)], column + _width(old)
                new = new if old.is_floating_point() else new.round()
                store[name] = new.to(old.dtype).reshape(old.shape)
        return replace(self, stores=stores)

    def with_batch(self, batch: Tensor) -> Self:
        stores = copy.copy(self.stores)
        for store, part in zip(stores.node_stores, self._by_node_type(batch), strict=True):
            store.batch = part
        return replace(self, stores=stores)

    def keep_edges(self, keep: Tensor) -> Self:
        """Only the edges that a mask or an index selects. Those of one type are in the index's order."""
        index = keep.nonzero()[:, 0] if keep.dtype == torch.bool else keep
        counts = {kind: store.edge_index.shape[1] for kind, store in self.stores.edge_items()}
        return replace(self, stores=self.stores.edge_subgraph(_by_type(index, counts)))

    def without_edges(self) -> Self:
        return self.keep_edges(torch.zeros(0, dtype=torch.long))

    def with_edges(self, edge_index: Tensor) -> Self:
        """Other edges, with the median of the present ones' attributes.

        Each gets the first type that joins its two nodes' types. One that no type fits is left out.
        """
        stores, left = copy.copy(self.stores), edge_index
        for kind, store in stores.edge_items():
            own, left = self._of_type(left, kind)
            for name, value in list(_values(store)):
                usual = value.median(0).values if len(value) else value.new_ones(value.shape[1:])
                store[name] = usual.expand(own.shape[1], *value.shape[1:]).contiguous()
            store.edge_index = own
        return replace(self, stores=stores)

    def add_edges(self, edge_index: Tensor) -> Self:
        """The present edges, and after them those that `with_edges` would make."""
        stores, more = copy.copy(self.stores), self.with_edges(edge_index).stores
        for kind, store in stores.edge_items():
            for name, value in list(store.items()):
                store[name] = torch.cat([value, more[kind][name]], int(name == "edge_index"))
        return replace(self, stores=stores)

    def keep_units(self, keep: Tensor) -> Self:
        """The part on the units of a mask, renumbered."""
        nodes = keep if self.batch is None else keep[self.batch]
        part = self._subgraph(nodes.nonzero()[:, 0])
        return part if self.batch is None else part.with_batch((keep.cumsum(0) - 1)[self.batch[nodes]])

    def renumbered(self, order: Tensor) -> Self:
        """The same graph, in which node `order[i]` is node i. Each must stay among its peers."""
        return self._subgraph(order)

    def lone_nodes(self, nodes: Tensor) -> Self:
        """Copies of these nodes, by type and with no edges. In a batch each is a graph of its own."""
        stores = self.without_edges().stores
        for kind, index in _by_type(nodes, self._node_counts).items():
            _take_rows(stores[kind], index)
        lone = replace(self, stores=stores)
        return lone if self.batch is None else lone.with_batch(torch.arange(len(nodes)))

    def take_graphs(self, graphs: Tensor) -> Self:
        """A batch of these graphs, in this order and with any repeats."""
        old, stores, shifts = self.stores, copy.copy(self.stores), {}
        for kind, store in stores.node_items():
            rows, batch = _runs(store.batch, graphs, self.units)
            starts = torch.searchsorted(batch, torch.arange(len(graphs), device=graphs.device))
            shifts[kind] = starts - torch.searchsorted(store.batch, graphs.contiguous())
            _take_rows(store, rows)
            store.batch = batch
        for (source, _, target), store in stores.edge_items():
            owners, order = old[source].batch[store.edge_index[0]].sort(stable=True)
            rows, batch = _runs(owners, graphs, self.units)
            shift = torch.stack([shifts[source], shifts[target]])[:, batch]
            _take_rows(store, order[rows])
            store.edge_index = store.edge_index[:, order[rows]] + shift
        return replace(self, stores=stores)

    def mapped(self, change: Callable[[Tensor], Tensor]) -> Self:
        return replace(self, stores=copy.copy(self.stores).apply(change))

    def to(self, device: torch.device | str) -> Self:
        return self.mapped(lambda tensor: tensor.to(device))

    def tensors(self) -> dict[str, Tensor]:
        """All that a plain graph holds, by name, in the order in which models usually take it."""
        batch = {} if self.batch is None else {"batch": self.batch}
        (nodes,) = self.stores.node_stores
        return {**dict(_values(nodes)), "edge_index": self.edge_index, **batch, **self.edge_values()}

    def edge_values(self) -> dict[str, Tensor]:
        """The edge attributes of a plain graph."""
        (edges,) = self.stores.edge_stores
        return dict(_values(edges))

    @property
    def edge_weight(self) -> Tensor | None:
        """[edges], if a plain graph has one weight an edge."""
        return as_edge_weights(self.edge_values().get("edge_weight"))

    def with_tensors(self, **tensors: Tensor | None) -> Self:
        """A plain graph with these in place of its own. None removes one."""
        return replace(self, stores=plain_stores(**{**self.tensors(), **tensors}))

    @cached_property
    def _node_counts(self) -> dict[str, int]:
        return {kind: len(next(_values(store))[1]) for kind, store in self.stores.node_items()}

    def _by_node_type(self, rows: Tensor) -> tuple[Tensor, ...]:
        counts = list(self._node_counts.values())
        return (rows,) if len(counts) == 1 else rows.split(counts)

    def _ends(self, kind: tuple[str, str, str]) -> Tensor:
        """[2, 1]: the first node of an edge type's source type, and of its target type."""
        types, counts = list(self._node_counts), list(self._node_counts.values())
        return torch.tensor([[sum(counts[: types.index(end)])] for end in kind[::2]])

    def _of_type(self, edge_index: Tensor, kind: tuple[str, str, str]) -> tuple[Tensor, Tensor]:
        """The edges that fit a type, in its own numbering, and the others."""
        if len(self._node_counts) == 1:
            return edge_index, edge_index[:, :0]
        local = edge_index - self._ends(kind)
        fits = ((local >= 0) & (local < torch.tensor([[self._node_counts[end]] for end in kind[::2]]))).all(0)
        return local[:, fits], edge_index[:, ~fits]

    def _subgraph(self, nodes: Tensor) -> Self:
        # PyG infers a count from some names of attributes only.
        stores = copy.copy(self.stores)
        for kind, count in self._node_counts.items():
            stores[kind].num_nodes = count
        stores = stores.subgraph(_by_type(nodes, self._node_counts))
        for store in stores.node_stores:
            del store["num_nodes"]
        return replace(self, stores=stores)


def plain_stores(**tensors: Tensor | None) -> HeteroData:
    """Of one node type and one edge type. A name that begins with `edge_` is the edges'."""
    stores = HeteroData()
    nodes, edges = stores[NODE], stores[EDGE]
    for name, tensor in tensors.items():
        if tensor is not None:
            (edges if name.startswith("edge_") else nodes)[name] = tensor
    return stores


def as_edge_weights(values: Tensor | None) -> Tensor | None:
    """Flattens [edges] or [edges, 1] values. Any others give None."""
    return values.flatten() if values is not None and values.shape[1:] in ((), (1,)) else None


def _values(store: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    return ((name, value) for name, value in store.items() if name not in STRUCTURE)


def _width(value: Tensor) -> int:
    return math.prod(value.shape[1:])


def _joined(parts: list[Tensor], dim: int = 0) -> Tensor:
    """A single part is not copied, so a plain graph's tensors keep their identity."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)


def _take_rows(store: Any, rows: Tensor) -> None:
    store.update({name: value[rows] for name, value in _values(store)})


def _by_type(index: Tensor, counts: Mapping[Any, int]) -> dict[Any, Tensor]:
    """Each type's part of an index, in that type's own numbering."""
    if len(counts) == 1:
        return dict.fromkeys(counts, index)
    parts, start = {}, 0
    for kind, count in counts.items():
        parts[kind], start = index[(index >= start) & (index < start + count)] - start, start + count
    return parts


def _runs(owner: Tensor, wanted: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The positions in ascending `owner` of each wanted value, and which entry of `wanted` each serves."""
    sizes = torch.bincount(owner, minlength=count)
    lengths = sizes[wanted]
    run = torch.repeat_interleave(lengths)
    shift = (sizes.cumsum(0) - sizes)[wanted] - (lengths.cumsum(0) - lengths)
    return torch.arange(len(run), device=owner.device) + shift[run], run
