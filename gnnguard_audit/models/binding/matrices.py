"""Telling a model that multiplies by an adjacency matrix from one that only calls its edge list `adj`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import torch

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.schema import Schema
from gnnguard_audit.models.binding.binder import Slot, value_of
from gnnguard_audit.models.binding.pyg_forms import sparse_edges
from gnnguard_audit.models.binding.roles import is_named

MOST_DENSE_NODES = 5_000


class MatrixError(Exception):
    """It holds the parameter's name."""

    def explained(self, where: object) -> AuditError:
        cause = (
            f"its `{self}` takes an adjacency matrix, and only you know that matrix's self-loops, direction"
            " and normalisation"
        )
        remedy = (
            "Let `forward` take `edge_index` and make the matrix as training did, for example from"
            " `torch_geometric.utils.to_dense_adj`; the weights stay as they are. If a sparse matrix will do,"
            " you can instead give the data that matrix as `adj_t`, in place of `edge_index`."
        )
        return AuditError(where, cause, remedy)


def check_takes_edge_list(
    function: Callable[..., Any],
    values: Mapping[str, Any],
    slots: Mapping[str, Slot],
    graph: Mapping[str, Any],
    schema: Schema,
) -> None:
    """For a call that has failed. Raises MatrixError if it works with a matrix in place of the edges."""
    for name, slot in slots.items():
        if slot == Slot("edge_index") and not is_named(name, "edge_index"):
            nodes, answered = value_of("num_nodes", graph), False
            with suppress(Exception):
                matrix = torch.eye(nodes) if nodes <= MOST_DENSE_NODES else sparse_edges(graph, schema)
                function(**{**values, name: matrix.to(graph["edge_index"].device)})
                answered = True
            if answered:
                raise MatrixError(name)
