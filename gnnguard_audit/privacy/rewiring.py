"""A graph whose edges agree better with its features. No label is used."""

import torch
import torch.nn.functional as F
from torch import Generator
from torch_geometric.utils import coalesce

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.random_graphs import nearest_neighbours

CHUNK = 8192


def rewired(dataset: Dataset, rng: Generator) -> Query:
    """Edges to each node's most similar nodes, and those old edges that are as similar as most new ones."""
    graph, x = dataset.graph, F.normalize(dataset.graph.features.float())

    def similarity(query: Query) -> torch.Tensor:
        return torch.cat([(x[ends[0]] * x[ends[1]]).sum(1) for ends in query.edge_index.split(CHUNK, 1)])

    new = nearest_neighbours(graph, rng)
    old = graph.keep_edges(similarity(graph) >= similarity(new).sort().values[new.edges // 10])
    both = old.add_edges(new.edge_index)
    _, first = coalesce(both.edge_index, torch.arange(both.edges), graph.nodes, reduce="min")
    return both.keep_edges(first)
