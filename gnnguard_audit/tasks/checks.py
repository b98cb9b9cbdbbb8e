"""What every task demands of the graphs and labels that it is given."""

import copy
import itertools
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData, TemporalData

from gnnguard_audit.core.conversion import LABELS, USUAL, as_query, edges_of, store_of, types_of
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.graph import EDGE_VALUES
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.schema import NODE, Kind
from gnnguard_audit.core.task import Task

RANDOM_ATTRIBUTES = 8
UNLABELLED = (
    *("unknown", "unk", "unlabelled", "unlabeled", "not labelled", "not labeled", "no label", "missing"),
    *("undefined", "unassigned", "tbd", "n/a", "nan", "?"),
)
MAX_NODES, MAX_EDGES, MAX_FEATURE_VALUES = 5_000_000, 100_000_000, 2_000_000_000


def check_size(where: str, nodes: int, edges: int, features: int) -> None:
    for what, size, limit in (
        ("nodes", nodes, MAX_NODES),
        ("edges", edges, MAX_EDGES),
        ("feature values", nodes * features, MAX_FEATURE_VALUES),
    ):
        if size > limit:
            raise AuditError(where, f"it has {size:,} {what}; the limit is {limit:,}", "Audit a part of it.")


def checked_graph(graph: Any, where: str, carried: Collection[str] = ()) -> Any:
    """The graph with dense attributes. If it is plain, and its nodes have no `x` and nothing `carried`, they
    get fixed random ones. The argument is not changed."""
    if isinstance(graph, TemporalData) or type(graph).__name__.endswith("TemporalSignal"):
        raise AuditError(where, "temporal graphs are not supported", "Give one `Data` or `HeteroData` graph.")
    if not isinstance(graph, Data | HeteroData):
        cause = f"expected a torch_geometric `Data` or `HeteroData`, and got {type(graph).__name__}"
        raise AuditError(where, cause, "Give the graph itself, such as `dataset[0]`.")
    graph, typed = copy.copy(graph).cpu(), isinstance(graph, HeteroData)
    node_types, edge_types = types_of(graph)
    if not edge_types:
        raise AuditError(where, "no edge type has an `edge_index`", "Give the edges of each type.")
    kind: Any
    for kind in edge_types:
        _check_form(store_of(graph, kind), in_store(where, graph, kind))
    counts: dict[str, Any] = {}
    for kind in dict.fromkeys([*node_types, *(end for ends in edge_types for end in ends[::2])]):
        with warnings.catch_warnings(action="ignore"):  # PyG warns where it counts the nodes by their edges
            counts[kind] = store_of(graph, kind).num_nodes if kind in node_types else None
        if typed and counts[kind] is None:
            raise AuditError(
                in_store(where, graph, kind), "it has no `x` and no `num_nodes`", "Give one of them."
            )
    if not any(counts.values()):
        raise AuditError(where, "the graph has no nodes", "Leave it out.")
    edges = {kind: edges_of(store_of(graph, kind))["edge_index"] for kind in edge_types}
    width = max(store.num_node_features for store in graph.node_stores)
    check_size(where, sum(counts.values()), sum(index.shape[1] for index in edges.values()), width)
    if not typed and graph.x is None and not any(_rows(graph.get(name)) == counts[NODE] for name in carried):
        graph.x, graph.random_x = random_attributes(counts[NODE]), True
    for kind in node_types:
        _check_node_store(store_of(graph, kind), counts[kind], carried, in_store(where, graph, kind))
    for kind, index in edges.items():
        at = in_store(where, graph, kind)
        for side, end in zip(index, kind[::2], strict=True):
            check_nodes(side, counts[end], "edge_index", at)
        _check_edge_store(store_of(graph, kind), index.shape[1], at)
    return graph


def in_store(where: str, graph: Any, kind: Kind) -> str:
    return f"{where} (store {kind!r})" if isinstance(graph, HeteroData) else where


def _rows(value: Any) -> int | None:
    return len(value) if isinstance(value, Tensor) and value.dim() else None


def _check_form(store: Any, where: str) -> None:
    edges = store.get("edge_index")
    if edges is None and "adj_t" in store:
        if getattr(store.adj_t, "layout", None) == torch.strided:
            raise AuditError(where, "`adj_t` is a dense matrix", "Give it as `ToSparseTensor` makes it.")
    elif (edges is not None or "pos" not in store) and (
        not isinstance(edges, Tensor) or edges.dim() != 2 or len(edges) != 2 or edges.is_floating_point()
    ):
        raise AuditError(where, "`edge_index` is not an integer tensor of shape [2, edges]", "Give it so.")


def _check_node_store(store: Any, nodes: int, carried: Collection[str], where: str) -> None:
    if (x := store.get("x")) is not None:
        if _rows(x) != nodes or x.dim() > 2:
            raise AuditError(where, "`x` is not a tensor of shape [nodes, features]", "Give it so.")
        store.x = x.detach().to_dense()
    for name in ("x", *carried):
        if (
            _rows(values := store.get(name)) == nodes
            and not values.sum().isfinite()
            and not values.isfinite().all()
        ):
            node = int((~values.isfinite()).nonzero()[0, 0])
            raise AuditError(
                where, f"node {node} has a missing or infinite feature in `{name}`", "Fill it in."
            )


def _check_edge_store(store: Any, edges: int, where: str) -> None:
    for name in EDGE_VALUES:
        if (values := store.get(name)) is not None and len(values) != edges:
            raise AuditError(
                where, f"`{name}` has {len(values)} rows for {edges} edges", "Give one row an edge."
            )
    if (weights := store.get("edge_weight")) is not None and not (finite := weights.isfinite()).all():
        cause = f"edge {int((~finite).nonzero()[0, 0])} has a missing or infinite `edge_weight`"
        raise AuditError(where, cause, "Fill it in.")


def as_loaded(source: Any) -> Any:
    """Without the random attributes that `checked_graph` adds."""
    if isinstance(source, Mapping):
        return {name: as_loaded(part) for name, part in source.items()}
    if isinstance(source, list | tuple):
        return type(source)(map(as_loaded, source))
    if isinstance(source, Data) and "random_x" in source:
        source = copy.copy(source)
        source.num_nodes = len(source.x)
        del source.x, source.random_x
    return source


def check_nodes(index: Tensor, count: int, name: str, where: str, what: str = "node") -> None:
    if index.numel() and not 0 <= int(index.min()) <= int(index.max()) < count:
        number = int(index.min() if index.min() < 0 else index.max())
        cause = f"`{name}` names {what} {number}, and the graph has {count} {what}s"
        raise AuditError(where, cause, f"Number the {what}s from 0.")


def joined_graphs(graphs: Sequence[Any], task: Task, where: str, batch: bool) -> Query:
    """`as_query` of checked graphs, which must all be of one kind."""
    if len({(isinstance(graph, HeteroData), *map(frozenset, types_of(graph))) for graph in graphs}) > 1:
        raise AuditError(
            where, "the graphs have different types", "Give each every type, even if it is empty."
        )
    node_types, edge_types = types_of(graphs[0])
    kinds: Sequence[Any]
    kind: Any
    for kinds, names in ((node_types, ("x", *task.carried)), (edge_types, EDGE_VALUES + task.carried)):
        for kind, name in itertools.product(kinds, names):
            values, at = (
                [store_of(graph, kind).get(name) for graph in graphs],
                in_store(where, graphs[0], kind),
            )
            if len({value is None for value in values}) > 1:
                remedy = "Give it to every graph, with no rows where there is nothing to describe."
                raise AuditError(at, f"only some of the graphs have `{name}`", remedy)
            if (
                len(widths := {v.shape[1:].numel() for v in values if isinstance(v, Tensor)}) > 1
                and name in USUAL
            ):
                cause = f"the graphs have different numbers of features in `{name}`: {sorted(widths)}"
                raise AuditError(at, cause, "Give every graph the same features.")
    query = as_query(graphs, task.carried, batch)
    for name in task.carried:
        if name not in graphs[0].keys() and name not in dict(query.schema.numbered):  # noqa: SIM118
            raise AuditError(where, f"it has no attribute `{name}`", "Check `attributes` under [data].")
        if name in query.schema.absent or LABELS.fullmatch(name):
            remedy = (
                "Only a tensor with a row for each node, edge or graph can be, and never a label or a split."
            )
            raise AuditError(where, f"`{name}` cannot be given to a model", remedy)
    check_size(where, query.nodes, query.edges, query.width)
    return query


def random_attributes(nodes: int) -> Tensor:
    """Attributes for a graph that has none: node i has the same ones in every graph and every run."""
    return torch.rand(nodes, RANDOM_ATTRIBUTES, generator=generator("attributes")) * 4 - 2
