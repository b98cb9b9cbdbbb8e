"""A graph, or a batch of graphs, with any types and attributes. Every edit of a graph is a method here."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from gnnguard_audit.core.schema import EDGE, NODE, EdgeType, Kind, Schema

EDGE_VALUES = ("edge_attr", "edge_weight")
STRUCTURE = ("edge_index", "batch", "num_nodes")


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes are numbered through their types in order, and so are edges. An edit returns a new graph.

    Each node type has at least one attribute, and each attribute a row for each node or edge of its store. In
    a batch, each node store has an ascending `batch`. A *unit* is a graph of a batch, or else a node.
    """

    stores: HeteroData
    schema: Schema = field(default_factory=Schema, kw_only=True)

    @cached_property
    def simple(self) -> bool:
        """Whether it has only what PyG's stock models take: one type, `x`, `edge_attr` and `edge_weight`."""
        schema, names = self.schema, {*self.stores.keys()} - {*STRUCTURE, *EDGE_VALUES}
        return names == {"x"} and not (schema.typed or schema.numbered or schema.on_edges)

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
        return None if parts[0] is None else joined(parts)

    @cached_property
    def edge_index(self) -> Tensor:
        if len(self._node_counts) == 1:
            return joined([store.edge_index for store in self.stores.edge_stores], 1)
        parts = ((kind, store.edge_index) for kind, store in self.stores.edge_items())
        return torch.cat([index + self._starts(kind, index) for kind, index in parts], 1)

    def nodes_of(self, kind: str) -> range:
        return _span(self._node_counts, kind)

    def edges_of(self, kind: EdgeType) -> range:
        return _span(self._edge_counts, kind)

    @property
    def asked_edges(self) -> range:
        """Those of the type that is predicted."""
        return _span(self._edge_counts, self.schema.asked) if self.schema.typed else range(self.edges)

    @cached_property
    def ends(self) -> tuple[range, range]:
        """The units that may be the first of an item, and those that may be its second."""
        asked, split = self.schema.asked, self.schema.first_target
        if self.batch is not None or not (self.schema.typed or split):
            return range(self.units), range(self.units)
        if split:
            return range(split), range(split, self.nodes)
        first, second = (asked, asked) if isinstance(asked, str) else asked[::2]
        return self.nodes_of(first), self.nodes_of(second)

    @cached_property
    def edge_stores(self) -> Tensor:
        """[edges]: the number of each one's store."""
        return torch.repeat_interleave(torch.tensor(list(self._edge_counts.values())))

    @cached_property
    def edge_types(self) -> Tensor:
        """[edges]: the number of each one's store or, in a plain graph that has it, its `edge_type`."""
        types = None if self.schema.typed else self.edge_values().get("edge_type")
        return self.edge_stores if types is None else types.flatten().long()

    @cached_property
    def joinable(self) -> Tensor:
        """[node types, node types]: whether an edge may lead from the one to the other."""
        names = list(self._node_counts)
        joins = {(source, target) for source, _, target in self._edge_counts}
        return torch.tensor([[(source, target) in joins for target in names] for source in names])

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
        """[nodes, width]: each node's attributes side by side, and zeros up to the widest type's."""
        blocks = [
            joined([v if v.dim() == 2 else v.reshape(len(v), _width(v)) for _, v in _values(store)], 1)
            for store in self.stores.node_stores
        ]
        widest = max(block.shape[1] for block in blocks)
        return joined([b if b.shape[1] == widest else F.pad(b, (0, widest - b.shape[1])) for b in blocks])

    @property
    def width(self) -> int:
        return self.features.shape[1]

    def with_features(self, features: Tensor) -> Self:
        """Splits `features` back into the attributes. If `x` is the only one, its width and dtype may
        change."""
        stores = copy.copy(self.stores)
        for store, rows in zip(stores.node_stores, self._by_node_type(features), strict=True):
            column = 0
            for name, old in list(_values(store)):
                if name == "x" and _width(old) == self.width and len(self._node_counts) == 1:
                    store[name] = rows[:, 0] if old.dim() == 1 == rows.shape[1] else rows
                    continue
                new, column = rows[:, column : column + _width(old)], column + _width(old)
                new = new.round() if new.is_floating_point() and not old.is_floating_point() else new
                store[name] = new.to(old.dtype).reshape(old.shape)
        return replace(self, stores=stores)

    def with_batch(self, batch: Tensor | None) -> Self:
        stores = copy.copy(self.stores)
        parts = [None] * len(stores.node_stores) if batch is None else self._by_node_type(batch)
        for store, part in zip(stores.node_stores, parts, strict=True):
            store.batch = part
        return replace(self, stores=stores)

    def keep_edges(self, keep: Tensor) -> Self:
        """Only the edges that a mask or an index selects. Those of one type are in the index's order."""
        index = keep.nonzero()[:, 0] if keep.dtype == torch.bool else keep
        stores = copy.copy(self.stores)
        for kind, own in _by_type(index, self._edge_counts).items():
            _take_rows(stores[kind], own)
            stores[kind].edge_index = stores[kind].edge_index[:, own]
        return replace(self, stores=stores)

    def without_edges(self) -> Self:
        return self.keep_edges(torch.zeros(0, dtype=torch.long))

    def with_edges(self, edge_index: Tensor, types: Tensor | None = None) -> Self:
        """Other edges, with the median of the present ones' attributes.

        Without `types`, which are as in `edge_types`, each gets one that joins its two nodes' types and that
        follows from their numbers. An edge that no type fits is left out.
        """
        stores, kinds = copy.copy(self.stores), list(self._edge_counts)
        for number, (kind, store) in enumerate(stores.edge_items()):
            own = edge_index
            if len(self._node_counts) > 1 or len(kinds) > 1:
                alike = [other for other in kinds if other[::2] == kind[::2]]
                chosen = own.sum(0) % len(alike) == alike.index(kind) if types is None else types == number
                own = self._of_type(own[:, chosen], kind)
            for name, value in list(_values(store)):
                if name == "edge_type" and not self.schema.typed and len(value):
                    seen = value.unique()
                    chosen = seen[own.sum(0) % len(seen)] if types is None else types.to(value.dtype)
                    store[name] = chosen.view(-1, *value.shape[1:])
                    continue
                usual = _median(value) if len(value) else value.new_ones(value.shape[1:])
                store[name] = usual.expand(own.shape[1], *value.shape[1:]).contiguous()
            store.edge_index = own
        return replace(self, stores=stores)

    def add_edges(self, edge_index: Tensor, types: Tensor | None = None) -> Self:
        """The present edges, and after those of each type the ones that `with_edges` would make."""
        stores, more = copy.copy(self.stores), self.with_edges(edge_index, types).stores
        for kind, store in stores.edge_items():
            for name, value in list(store.items()):
                store[name] = torch.cat([value, more[kind][name]], int(name == "edge_index"))
        return replace(self, stores=stores)

    def rebuilt(self, types: Tensor, features: Tensor, edge_index: Tensor, batch: Tensor | None) -> Self:
        """A graph of this kind with other nodes, whose `types` ascend."""
        stores = copy.copy(self.stores)
        for number, store in enumerate(stores.node_stores):
            count = int((types == number).sum())
            store.update({name: v.new_zeros(count, *v.shape[1:]) for name, v in _values(store)})
        graph = replace(self, stores=stores).with_features(features).with_edges(edge_index)
        return graph.with_batch(batch)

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
        """All that it holds, by the schema's names, in the order in which models usually take it."""
        name, device = self.schema.name, self.stores.edge_stores[0].edge_index.device
        nodes, edges = self.stores.node_items(), self.stores.edge_items()
        named = {name(key, kind): v for kind, store in nodes for key, v in _values(store) if _width(v)}
        for key, kind in self.schema.numbered:
            named[name(key, kind)] = torch.arange(self._node_counts[kind], device=device)
        for key in self.schema.per_graph:
            assert self.batch is not None
            named[key] = named[key][torch.searchsorted(self.batch, torch.arange(self.units, device=device))]
        named |= {name("edge_index", kind): store.edge_index for kind, store in edges}
        named |= {name("batch", kind): store.batch for kind, store in nodes if "batch" in store}
        return named | self.edge_values()

    def attributes(self, kind: Kind) -> dict[str, Tensor]:
        return dict(_values(self.stores[kind]))

    def edge_values(self) -> dict[str, Tensor]:
        """The edges' attributes, by the schema's names."""
        edges = self.stores.edge_items()
        return {self.schema.name(key, kind): v for kind, store in edges for key, v in _values(store)}

    @property
    def edge_weight(self) -> Tensor | None:
        """[edges], if a plain graph has one weight an edge."""
        return as_edge_weights(self.edge_values().get("edge_weight"))

    def with_tensors(self, **tensors: Tensor | None) -> Self:
        """A plain graph with these in place of its own. None removes one."""
        stores = copy.copy(self.stores)
        for name, tensor in tensors.items():
            stores[EDGE if name.startswith("edge_") else NODE][name] = tensor
        return replace(self, stores=stores)

    @cached_property
    def _node_counts(self) -> dict[str, int]:
        return {kind: len(next(_values(store))[1]) for kind, store in self.stores.node_items()}

    @cached_property
    def _edge_counts(self) -> dict[EdgeType, int]:
        return {kind: store.edge_index.shape[1] for kind, store in self.stores.edge_items()}

    def _by_node_type(self, rows: Tensor) -> tuple[Tensor, ...]:
        counts = list(self._node_counts.values())
        return (rows,) if len(counts) == 1 else rows.split(counts)

    def _starts(self, kind: EdgeType, like: Tensor) -> Tensor:
        """[2, 1]: the first node of an edge type's source type, and of its target type."""
        return like.new_tensor([[self.nodes_of(end).start] for end in kind[::2]])

    def _of_type(self, edge_index: Tensor, kind: EdgeType) -> Tensor:
        """The edges that fit a type, in its own numbering."""
        local = edge_index - self._starts(kind, edge_index)
        counts = edge_index.new_tensor([[self._node_counts[end]] for end in kind[::2]])
        return local[:, ((local >= 0) & (local < counts)).all(0)]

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


def _span(counts: Mapping[Any, int], kind: Kind) -> range:
    start = sum(list(counts.values())[: list(counts).index(kind)])
    return range(start, start + counts[kind])


def _median(values: Tensor) -> Tensor:
    return values.byte().median(0).values.bool() if values.dtype == torch.bool else values.median(0).values


def _width(value: Tensor) -> int:
    return math.prod(value.shape[1:])


def joined(parts: list[Tensor], dim: int = 0) -> Tensor:
    """A single part is not copied, so a plain graph's tensors keep their identity."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, int(dim))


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
