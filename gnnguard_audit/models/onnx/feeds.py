"""One call of an ONNX file: graphs to the arrays that it takes, and its output back to answers."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gnnguard_audit.core.task import Level, as_rows
from gnnguard_audit.models.binding.binder import value_of
from gnnguard_audit.models.binding.onnx_inputs import BoundPort
from gnnguard_audit.models.binding.roles import ADJACENCIES, EDGE_LISTS, PAIRS
from gnnguard_audit.models.onnx.file import Port
from gnnguard_audit.models.onnx.layout import Layout, Padded

MAX_DENSE_NODES = 16_000


def declared_layout(inputs: Sequence[BoundPort], level: Level, side: int) -> Layout:
    """The sizes that the file's signature fixes."""

    def fixed(*roles: str) -> int | None:
        sizes = (_length(entry) for entry in inputs if entry.role in roles and entry.side == side)
        return next(filter(None, sizes), None)

    roles = {entry.role for entry in inputs}
    dense = bool(roles.intersection(ADJACENCIES))
    items = fixed(*PAIRS) if level.item != "ranking" else None
    if level.unit == "graph":
        ends = fixed("ptr")
        items = (
            ends - 1
            if ends
            else 1
            if dense or not any(r.startswith(("batch", "ptr")) for r in roles)
            else None
        )
    return Layout(
        fixed("x", "batch", "node_mask", *ADJACENCIES),
        fixed(*EDGE_LISTS, "edge_attr", "edge_weight"),
        items,
        most_nodes=MAX_DENSE_NODES if dense else None,
    )


def encode(inputs: Sequence[BoundPort], sides: Sequence[Padded], level: Level) -> dict[str, np.ndarray]:
    graphs = [
        side.query.tensors() if level.unit == "graph" else level.arguments(side.query) for side in sides
    ]
    return {e.port.name: _fit(_value(e.role, graphs[e.side], sides[e.side]), e) for e in inputs}


def decode(
    output: np.ndarray, port: Port, inputs: Sequence[BoundPort], level: Level, padded: Padded
) -> Tensor:
    """[items, columns] for the items that are no padding. Raises ValueError for a wrong size."""
    if output.dtype.kind not in "fiub":
        raise ValueError("it returned text, not numbers")
    values, query = torch.from_numpy(output.astype(np.float32)), padded.query
    stacked = next((e.port for e in inputs if e.role == "x" and len(e.port.shape or ()) == 3), None)
    if (stacked and values.dim() and len(values) == (stacked.size(0) or 1)) or (
        level.unit == "node" and values.shape == (1, len(query.items) if level.arity == 2 else query.nodes)
    ):
        values = values[0]
    if level.unit == "graph":
        return as_rows(values, query.units, level.item)[: padded.items]
    if not level.lists_pairs(query):
        return level.rows(query, values)
    if any(entry.role in PAIRS for entry in inputs):
        return as_rows(values, len(query.items), level.item)[: padded.items]
    # With no pairs to score, it gives a score for every pair, or else an embedding for every node.
    if values.shape == (query.nodes, query.nodes) and port.size(-1) == port.size(-2):
        return values[query.items[:, 0], query.items[:, 1], None]
    embeddings = as_rows(values, query.nodes, "node")
    return (embeddings[query.items[:, 0]] * embeddings[query.items[:, 1]]).sum(1, keepdim=True)


def _value(role: str, graph: dict[str, Tensor], padded: Padded) -> Tensor:
    query = padded.query
    if role == "node_mask":
        return padded.real
    value = value_of(role, {**graph, "x": query.features} if query.simple else graph)
    return torch.as_tensor(
        query.edge_values().get("edge_attr", torch.ones(query.edges)) if value is None else value
    )


def _transposed(port: Port) -> bool:
    """An index given as [edges, 2]."""
    return port.size(-1) == 2 and port.size(-2) != 2


def _length(entry: BoundPort) -> int | None:
    """The fixed number of nodes, edges or pairs that an input holds."""
    port, rank = entry.port, len(entry.port.shape or ())
    if entry.role.endswith("_index"):
        return port.size(-2 if _transposed(port) else -1)
    if entry.role in ("x", "edge_attr", "triples", *ADJACENCIES) or (rank == 2 and port.size(-1) == 1):
        return port.size(-min(rank, 2))
    return port.size(-1)


def _fit(value: Tensor, entry: BoundPort) -> np.ndarray:
    port = entry.port
    if "_index" in entry.role and _transposed(port):
        value = value.T
    rank = value.dim() if port.shape is None else len(port.shape)
    if value.dim() == 1 and rank > 1 and (port.size(-1) == 1 or entry.role == "edge_attr"):
        value = value[:, None]
    if value.dim() > rank:
        value = value.squeeze(-1)
    if value.dim() < rank:  # a leading axis of graphs: each place gets the same one
        value = value.expand(port.size(0) or 1, *value.shape)
    return value.numpy().astype(port.dtype, order="C", copy=False)
