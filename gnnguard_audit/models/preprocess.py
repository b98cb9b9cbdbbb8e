"""A suspect that expects other features than the target does."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.data import Data

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.model import Model
from gnnguard_audit.core.query import Query, collate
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
    results = []
    with code.reporting(), code.active() as function:
        for graph in _graphs(query):
            nodes = len(graph.x)
            made = function(graph)
            result = checked_graph(graph if made is None else made, str(code))
            if len(result.x) != nodes:
                raise AuditError(code, "it changed the number of nodes", "Keep the nodes and their order.")
            results.append(result)
        changed = collate(results)
    # Features that were one number a node keep that shape, if they still are.
    x = query.with_features(changed.features).tensors()["x"]
    return changed.with_tensors(x=x, batch=query.batch).asking(query.items)


def _graphs(query: Query) -> list[Data]:
    batch = torch.zeros(query.nodes, dtype=torch.long) if query.batch is None else query.batch
    owner = batch[query.edge_index[0]]
    sizes = batch.bincount()
    edges = owner.argsort(stable=True).split(owner.bincount(minlength=len(sizes)).tolist())
    return [
        Data(
            x.clone(), query.edge_index[:, own] - start, **{k: v[own] for k, v in query.edge_values().items()}
        )
        for x, start, own in zip(
            query.features.split(sizes.tolist()), sizes.cumsum(0) - sizes, edges, strict=True
        )
    ]
