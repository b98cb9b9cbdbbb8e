"""From PyG's `Data` and `HeteroData` to a query, and a query's edges back again."""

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
    first, stores, alone = graphs[0], HeteroData(), len(graphs) == 1 and not batch
    typed, (node_types, edge_types) = isinstance(first, HeteroData), types_of(first)
    names = [*USUAL, *sorted(set(carried) - {*USUAL, *NO_ATTRIBUTES})]
    sizes = {kind: [store_of(graph, kind).num_nodes for graph in graphs] for kind in node_types}
    edges = {kind: [edges_of(store_of(graph, kind)) for graph in graphs] for kind in edge_types}
    counts: dict[Kind, list[int]] = {**sizes}  # type: ignore[dict-item]
    counts |= {kind: [own["edge_index"].shape[1] for own in parts] for kind, parts in edges.items()}
    starts = {kind: torch.tensor([0, *own]).cumsum(0)[:-1] for kind, own in sizes.items()}
    kind: Any
    for kind in node_types:
        stores[kind].x = torch.zeros(sum(sizes[kind]), 0)  # a type needs an attribute to count its nodes by
    for kind, parts in edges.items():
        stores[kind].update(
            {name: joined([p[name] for p in parts], name == "edge_index") for name in parts[0]}
        )
        if len(graphs) > 1:
            shift = torch.stack([starts[end] for end in kind[::2]])
            stores[kind].edge_index += shift.repeat_interleave(torch.tensor(counts[kind]), 1)

    numbered, per_graph, constants, placed = [], [], [], set()
    for name in names:
        # In a plain graph the name decides between nodes and edges, where it has equally many.
        kinds = (*edge_types, *node_types) if "edge" in name else (*node_types, *edge_types)
        for kind in kinds:
            values = [store_of(graph, kind).get(name) for graph in graphs]
            if (name in placed and not typed) or not _has_rows(name, values, counts[kind]):
                continue
            placed.add(name)
            if alone and name != "x" and isinstance(kind, str) and _counts_up(values[0]):
                numbered.append((name, kind))
            else:
                stores[kind][name] = joined(values).detach()
        values = [graph[name] for graph in graphs if name not in placed and name in graph.stores[0]]
        if alone and values and "index" not in name and name != "face":
            constants.append((name, values[0]))
        elif batch and not typed and values and (rows := _a_row_each(values, len(graphs))) is not None:
            stores[NODE][name] = rows.repeat_interleave(torch.tensor(sizes[NODE]), 0)
            per_graph.append(name)

    bare = [kind for kind in node_types if len(stores[kind]) == 1 and not stores[kind].x.shape[1:].numel()]
    for kind in node_types:
        if kind not in bare and not stores[kind].x.shape[1:].numel():
            del stores[kind].x
        if batch:
            stores[kind].batch = torch.repeat_interleave(torch.tensor(sizes[kind]))
    numbered += [("node_id", kind) for kind in bare if alone and kind not in dict(numbered).values()]
    known = {*placed, *per_graph, *dict(constants), *NO_ATTRIBUTES}
    schema = Schema(
        typed=typed,
        node_types=node_types,
        edge_types=edge_types,
        indexed=alone and bool(numbered or "random_x" in first),
        numbered=tuple(numbered),
        per_graph=tuple(per_graph),
        constants=tuple(constants),
        sparse=any("edge_index" not in store and "adj_t" in store for store in first.edge_stores),
        absent=tuple(sorted(set(first.keys()) - known)),
    )
    items = torch.arange(len(graphs) * batch)[:, None]
    return Query(stores, items, schema=schema).mapped(_single)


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


def _has_rows(name: str, values: Sequence[Any], counts: Sequence[int]) -> bool:
    """A list of node numbers, such as `face` or a second edge index, could not follow an edit."""
    if name.endswith("index") or name == "face":
        return False
    return all(
        isinstance(value, Tensor) and value.shape[:1] == (count,)
        for value, count in zip(values, counts, strict=True)
    )


def _a_row_each(values: Sequence[Any], graphs: int) -> Tensor | None:
    if len(values) < graphs or not all(isinstance(value, Tensor | int | float) for value in values):
        return None
    rows = [torch.atleast_1d(torch.as_tensor(value)) for value in values]
    return torch.cat(rows) if {row.shape for row in rows} == {(1, *rows[0].shape[1:])} else None


def _counts_up(values: Tensor) -> bool:
    return not values.is_floating_point() and torch.equal(values.long(), torch.arange(len(values)))


def _single(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor
