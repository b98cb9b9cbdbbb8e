"""A graph whose edges agree better with its features. No label is used."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Generator
from torch_geometric.utils import coalesce

from gnnguard_audit.pool.views import View
from gnnguard_audit.query import Query
from gnnguard_audit.tasks.base import Dataset

CHUNK = 8192


def rewired(dataset: Dataset, rng: Generator) -> Query:
    """Edges to each node's most similar nodes, and those old edges that are as similar as most new ones."""
    graph, x = dataset.graph, F.normalize(dataset.graph.x.float())

    def similarity(query: Query) -> torch.Tensor:
        return torch.cat([(x[ends[0]] * x[ends[1]]).sum(1) for ends in query.edge_index.split(CHUNK, 1)])

    new = View(graph="rebuilt").query(dataset, rng)
    old = graph.keep_edges(similarity(graph) >= similarity(new).sort().values[new.edge_index.shape[1] // 10])
    values = {name: torch.cat([value, getattr(new, name)]) for name, value in old.edge_values().items()}
    both = replace(graph, edge_index=torch.cat([old.edge_index, new.edge_index], 1), **values)
    _, first = coalesce(both.edge_index, torch.arange(both.edge_index.shape[1]), graph.nodes, reduce="min")
    return both.keep_edges(first)
