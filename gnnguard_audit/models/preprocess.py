"""A suspect that expects other features than the target does."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from gnnguard_audit.core.conversion import as_query
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.model import Model
from gnnguard_audit.core.query import Query
from gnnguard_audit.models.binding.pyg_forms import as_data, by_type
from gnnguard_audit.tasks.checks import checked_graph
from gnnguard_audit.usercode.base import Code


@dataclass(frozen=True)
class Preprocessed:
    model: Model
    code: Code

    def ask(self, query: Query) -> Tensor:
        return self.model.ask(preprocess(query, self.code))


def preprocess(query: Query, code: Code) -> Query:
    """The query after the user's function, which gets one graph at a time, as a PyG transform does."""
    schema, results = query.schema, []
    carried = {schema.parse(name)[0] for name in query.tensors()}
    with code.reporting(), code.active() as function:
        for graph in _graphs(query):
            counts = [store.num_nodes for store in graph.node_stores]
            made = function(graph)
            results.append(checked_graph(graph if made is None else made, str(code), carried))
            if [store.num_nodes for store in results[-1].node_stores] != counts:
                raise AuditError(code, "it changed the number of nodes", "Keep the nodes and their order.")
        changed = as_query(results, carried, query.batch is not None)
    if schema.on_edges and not changed.edge_index.equal(query.edge_index):
        raise AuditError(code, "it changed the edges that are asked", "Keep the edges and their order.")
    if query.simple:  # features that were one number a node keep that shape, if they still are
        changed = changed.with_tensors(x=query.with_features(changed.features).tensors()["x"])
    return Query(changed.stores, query.items, schema=replace(schema, edge_types=changed.schema.edge_types))


def _graphs(query: Query) -> list[Any]:
    tensors = {name: value.clone() for name, value in query.tensors().items()}
    if query.simple:
        tensors["x"] = query.features.clone()
    if query.batch is None:
        return [as_data(by_type(tensors, query.schema), replace(query.schema, absent=(), sparse=False))]
    if query.schema.typed:
        parts = (query.take_graphs(graph[None]) for graph in torch.arange(query.units))
        return [_graphs(part.with_batch(None))[0] for part in parts]
    owner, sizes = query.batch[query.edge_index[0]], query.batch.bincount()
    edges = owner.argsort(stable=True).split(owner.bincount(minlength=len(sizes)).tolist())
    on_edges, per_graph = query.edge_values(), query.schema.per_graph
    on_nodes = {
        n: v.split(1 if n in per_graph else sizes.tolist())
        for n, v in tensors.items()
        if n not in (*on_edges, "edge_index", "batch")
    }
    return [
        Data(
            **{name: parts[number] for name, parts in on_nodes.items()},
            edge_index=query.edge_index[:, own] - start,
            **{name: values[own] for name, values in on_edges.items()},
        )
        for number, (start, own) in enumerate(zip(sizes.cumsum(0) - sizes, edges, strict=True))
    ]
