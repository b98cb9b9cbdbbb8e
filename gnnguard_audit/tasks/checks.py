"""What every task demands of the graphs and labels that it is given."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData, TemporalData

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.graph import EDGE_VALUES
from gnnguard_audit.core.hashing import generator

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


def checked_graph(graph: Any, where: str) -> Data:
    """The graph with dense attributes; fixed random ones if it has none. The argument is not changed."""
    if isinstance(graph, HeteroData | TemporalData):
        kind = "heterogeneous" if isinstance(graph, HeteroData) else "temporal"
        raise AuditError(where, f"{kind} graphs are not supported", "Give one homogeneous `Data` graph.")
    if not isinstance(graph, Data):
        cause = f"expected a torch_geometric `Data`, and got {type(graph).__name__}"
        raise AuditError(where, cause, "Give the graph itself, such as `dataset[0]`.")
    edges = graph.edge_index
    if edges is None and "adj_t" in graph:
        raise AuditError(where, "it has `adj_t` and no `edge_index`", "Leave out `ToSparseTensor`.")
    if not isinstance(edges, Tensor) or edges.dim() != 2 or len(edges) != 2 or edges.is_floating_point():
        raise AuditError(where, "`edge_index` is not an integer tensor of shape [2, edges]", "Give it so.")
    nodes = graph.num_nodes
    if not nodes:
        raise AuditError(where, "the graph has no nodes", "Leave it out.")
    check_size(where, nodes, edges.shape[1], graph.num_node_features)
    graph = copy.copy(graph).cpu()
    if graph.x is None:
        graph.x, graph.random_x = random_attributes(nodes), True
    if not isinstance(graph.x, Tensor) or graph.x.dim() not in (1, 2) or len(graph.x) != nodes:
        raise AuditError(where, "`x` is not a tensor of shape [nodes, features]", "Give it so.")
    graph.x = graph.x.detach().to_dense()
    if not graph.x.sum().isfinite() and not graph.x.isfinite().all():
        node = int((~graph.x.isfinite()).nonzero()[0, 0])
        raise AuditError(where, f"node {node} has a missing or infinite feature", "Fill it in.")
    check_nodes(edges, nodes, "edge_index", where)
    for name in EDGE_VALUES:
        if (values := getattr(graph, name, None)) is not None and len(values) != edges.shape[1]:
            cause = f"`{name}` has {len(values)} rows for {edges.shape[1]} edges"
            raise AuditError(where, cause, "Give one row an edge.")
    if graph.edge_weight is not None and not (finite := graph.edge_weight.isfinite()).all():
        cause = f"edge {int((~finite).nonzero()[0, 0])} has a missing or infinite `edge_weight`"
        raise AuditError(where, cause, "Fill it in.")
    return graph


def check_nodes(index: Tensor, nodes: int, name: str, where: str) -> None:
    if index.numel() and not 0 <= int(index.min()) <= int(index.max()) < nodes:
        node = int(index.min() if index.min() < 0 else index.max())
        cause = f"`{name}` names node {node}, and the graph has {nodes} nodes"
        raise AuditError(where, cause, "Number the nodes from 0.")


def check_widths(graphs: list[Data], where: str) -> None:
    if len(widths := {graph.num_node_features for graph in graphs}) > 1:
        cause = f"the graphs have different numbers of features: {sorted(widths)}"
        raise AuditError(where, cause, "Give every graph the same features.")
    for name in EDGE_VALUES:
        if len({name in graph for graph in graphs}) > 1:
            remedy = "Give it to every graph, with no rows where there are no edges."
            raise AuditError(where, f"only some of the graphs have `{name}`", remedy)
    nodes, edges = sum(len(g.x) for g in graphs), sum(g.edge_index.shape[1] for g in graphs)
    check_size(where, nodes, edges, widths.pop())


def random_attributes(nodes: int) -> Tensor:
    """Attributes for a graph that has none: node i has the same ones in every graph and every run."""
    return torch.rand(nodes, RANDOM_ATTRIBUTES, generator=generator("attributes")) * 4 - 2


def named_splits(source: Any, what: str, where: str) -> dict[str, Any]:
    """The train, val and test parts of a dict, as far as they are there."""
    remedy = f'Give {{"train": {what}, "val": {what}, "test": {what}}}; "val" is optional.'
    if not isinstance(source, Mapping) or source.get("train") is None:
        got = f"the keys {list(source)}" if isinstance(source, Mapping) else type(source).__name__
        raise AuditError(where, f'expected a dict with "train", and got {got}', remedy)
    if isinstance(source["train"], torch.utils.data.DataLoader):
        remedy = "Give each loader's `dataset`, and make the loaders in `train`."
        raise AuditError(where, "its splits are data loaders", remedy)
    if not len(source["train"]):
        raise AuditError(where, "the training split is empty", remedy)
    parts = {name: source.get(name) for name in ("train", "val", "test")}
    return {name: part for name, part in parts.items() if part is not None and len(part)}
