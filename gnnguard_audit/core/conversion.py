"""From PyG's `Data` and `HeteroData` to a query, and a query's edges back again."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.utils import to_edge_index

from gnnguard_audit.core.graph import EDGE_VALUES, Graph, joined
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.schema import EDGE, NODE, EdgeType, Kind, Schema

USUAL = ("x", *EDGE_VALUES)  # every query has these, if the data does
LABELS = re.compile(r"y|labels?|(train|val|valid|test)_(mask|idx|index|y|edge_\w+)|.*edge_label(_index)?")
LOADER_IDS = "n_id"
NO_ATTRIBUTES = {"edge_index", "adj_t", "num_nodes", "batch", "ptr", "random_x"}


def store_of(data: Any, kind: Kind) -> Any:
    return data[kind] if isinstance(data, HeteroData) else data


def types_of(data: Any) -> tuple[tuple[str, ...], tuple[EdgeType, ...]]:
    if not isinstance(data, HeteroData):
        return (NODE,), (EDGE,)
    edges = (kind for kind, store in data.edge_items() if "edge_index" in store or "adj_t" in store)
    return tuple(data.node_types), tuple(edges)


def edges_of(store: Any) -> dict[str, Tensor]:
    """`edge_index`, and the weights that an `adj_t` holds. A point cloud has no edges."""
    if (index := store.get("edge_index")) is not None:
        return {"edge_index": index.long()}
    if "adj_t" not in store:
        return {"edge_index": torch.zeros(2, 0, dtype=torch.long)}
    index, values = to_edge_index(store.adj_t)
    edges = {"edge_index": index.flip(0).long()}
    if values is not None and (values != 1).any():
        edges["edge_weight" if values.dim() == 1 else "edge_attr"] = values
    return edges


def as_query(graphs: Sequence[Any], carried: Collection[str] = (), batch: bool = False) -> Query:
    """The graphs side by side, in single precision: as a `batch` that asks for each, or else as one graph
    that asks for nothing yet. It has their `x`, `edge_attr` and `edge_weight`, and the `carried` attributes
    that have a row for each node, edge or graph."""
    first, joining = graphs[0], _Joining(graphs, batch)
    for name in (*USUAL, *sorted(set(carried) - {*USUAL, *NO_ATTRIBUTES})):
        joining.add(name)
    stores = joining.finish()
    schema = Schema(
        typed=joining.typed,
        node_types=joining.node_types,
        edge_types=joining.edge_types,
        indexed=joining.alone and bool(joining.numbered or "random_x" in first),
        numbered=tuple(joining.numbered),
        per_graph=tuple(joining.per_graph),
        constants=tuple(joining.constants),
        sparse=any("edge_index" not in store and "adj_t" in store for store in first.edge_stores),
        absent=tuple(sorted(set(first.keys()) - joining.added - NO_ATTRIBUTES)),
    )
    return Query(stores, torch.arange(len(graphs) * batch)[:, None], schema=schema).mapped(_single)


class _Joining:
    """The stores of several graphs as one, attribute by attribute."""

    def __init__(self, graphs: Sequence[Any], batch: bool) -> None:
        self.graphs, self.batch, self.alone = graphs, batch, len(graphs) == 1 and not batch
        self.typed, (self.node_types, self.edge_types) = (
            isinstance(graphs[0], HeteroData),
            types_of(graphs[0]),
        )
        self.stores, self.added = HeteroData(), set[str]()
        self.numbered, self.per_graph, self.constants = list[tuple[str, str]](), list[str](), list[Any]()
        self.counts: dict[Kind, list[int]] = {
            kind: [store_of(graph, kind).num_nodes for graph in graphs] for kind in self.node_types
        }
        for kind in self.node_types:  # a type needs an attribute to count its nodes by
            self.stores[kind].x = torch.zeros(sum(self.counts[kind]), 0)
        for edge_type in self.edge_types:
            self._add_edges(edge_type)

    def add(self, name: str) -> None:
        # In a plain graph the name decides between nodes and edges, where it has equally many.
        kinds: list[Kind] = [*self.node_types, *self.edge_types]
        for kind in kinds[::-1] if "edge" in name else kinds:
            values = [store_of(graph, kind).get(name) for graph in self.graphs]
            if (self.typed or name not in self.added) and _has_rows(name, values, self.counts[kind]):
                self.added.add(name)
                if self.alone and name != "x" and isinstance(kind, str) and _counts_up(values[0]):
                    self.numbered.append((name, kind))
                else:
                    self.stores[kind][name] = joined(values).detach()
        if name == LOADER_IDS and name not in self.added and self.alone:
            self.numbered += [(name, kind) for kind in self.node_types]
        elif name not in self.added and all(name in graph.stores[0] for graph in self.graphs):
            self._add_whole(name, [graph[name] for graph in self.graphs])

    def finish(self) -> HeteroData:
        for kind in self.node_types:
            store = self.stores[kind]
            if not store.x.shape[1:].numel() and len(store) > 1:
                del store.x
            elif (
                not store.x.shape[1:].numel() and self.alone and kind not in (own for _, own in self.numbered)
            ):
                self.numbered.append(("node_id", kind))
            if self.batch:
                store.batch = torch.repeat_interleave(torch.tensor(self.counts[kind]))
        return self.stores

    def _add_edges(self, kind: EdgeType) -> None:
        parts = [edges_of(store_of(graph, kind)) for graph in self.graphs]
        self.counts[kind] = [part["edge_index"].shape[1] for part in parts]
        store = self.stores[kind]
        store.update(
            {name: joined([part[name] for part in parts], name == "edge_index") for name in parts[0]}
        )
        if len(parts) > 1:
            starts = torch.tensor([[0, *self.counts[end][:-1]] for end in kind[::2]]).cumsum(1)
            store.edge_index += starts.repeat_interleave(torch.tensor(self.counts[kind]), 1)

    def _add_whole(self, name: str, values: Sequence[Any]) -> None:
        """An attribute of each graph as a whole."""
        if self.alone and (rows := _a_row_each(values)) is not None and rows.numel() == 1:
            self.constants.append((name, values[0]))  # more than one number could be anything, real edges too
        elif self.batch and not self.typed and (rows := _a_row_each(values)) is not None:
            self.stores[NODE][name] = rows.repeat_interleave(torch.tensor(self.counts[NODE]), 0)
            self.per_graph.append(name)
        else:
            return
        self.added.add(name)


def store_edges(data: Any, graph: Graph) -> None:
    """Give PyG data the graph's edges and their attributes, in the forms and types that it had."""
    for kind, edges in graph.stores.edge_items():
        store = store_of(data, kind)
        if "edge_index" not in store and "adj_t" in store:
            sizes = tuple(len(graph.nodes_of(end)) for end in kind[::-2])
            matrix = transposed_adjacency(edges.edge_index, edges.get("edge_weight"), sizes)
            if isinstance(store.adj_t, Tensor):
                store.adj_t = matrix.to_sparse(layout=store.adj_t.layout).to(store.adj_t.dtype)
            else:
                store.adj_t = type(store.adj_t).from_torch_sparse_coo_tensor(matrix)
        store.update({name: value.to(store[name].dtype) for name, value in edges.items() if name in store})


def transposed_adjacency(edge_index: Tensor, weights: Tensor | None, size: Sequence[int]) -> Tensor:
    """PyG's `adj_t`, with a row for each target."""
    values = torch.ones(edge_index.shape[1], device=edge_index.device) if weights is None else weights
    return torch.sparse_coo_tensor(edge_index.flip(0), values, tuple(size), check_invariants=True).coalesce()


def _lists_nodes(name: str) -> bool:
    """A list of node numbers, such as `face` or a second edge index, could not follow an edit."""
    return name.endswith("index") or name == "face"


def _has_rows(name: str, values: Sequence[Any], counts: Sequence[int]) -> bool:
    return not _lists_nodes(name) and all(
        isinstance(value, Tensor) and value.shape[:1] == (count,)
        for value, count in zip(values, counts, strict=True)
    )


def _a_row_each(values: Sequence[Any]) -> Tensor | None:
    if not all(isinstance(value, Tensor | int | float) for value in values):
        return None
    rows = [torch.atleast_1d(torch.as_tensor(value)) for value in values]
    return torch.cat(rows) if {row.shape for row in rows} == {(1, *rows[0].shape[1:])} else None


def _counts_up(values: Tensor) -> bool:
    return (
        values.dim() == 1
        and not values.is_floating_point()
        and torch.equal(values.long(), torch.arange(len(values)))
    )


def _single(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor
