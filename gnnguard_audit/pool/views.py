"""The graphs on which a student queries its teacher."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from gnnguard_audit.query import Query
from gnnguard_audit.tasks.base import Dataset

NEIGHBOURS, CANDIDATES = 3, 2048


@dataclass(frozen=True, kw_only=True)
class View:
    """`real` is a share of the owner's data, and `rebuilt` the same with edges guessed from the features.

    `shadow` is another graph of the same domain: these edges, with each node's features drawn from the
    nodes around it. `synthetic` is for data-free distillation: random edges, and each feature drawn alone.
    """

    share: float = 1.0
    graph: Literal["real", "rebuilt", "shadow", "synthetic"] = "real"

    def query(self, dataset: Dataset, rng: Generator) -> Query:
        whole = query = dataset.graph
        if self.share < 1:
            kept = torch.randperm(whole.units, generator=rng) < max(2, round(self.share * whole.units))
            query = whole.keep_units(kept)
        if self.graph == "rebuilt":
            query = query.with_edges(_both_ways(_nearest(query, rng)))
        elif self.graph == "shadow":
            query = shadow(query, rng)
        elif self.graph == "synthetic":
            query = synthetic(query, rng)
        if query is whole:
            return query
        items = dataset.task.sample_items(query, max(2, round(self.share * len(whole.items))), rng)
        if self.graph == "real" and whole.batch is None:
            # The other nodes stay, cut off and never asked: a teacher may have an embedding for each node.
            return whole.keep_edges(kept[whole.edge_index].all(0)).asking(kept.nonzero()[:, 0][items])
        return query.asking(items)


def _random_peers(query: Query, nodes: Tensor, rng: Generator) -> Tensor:
    """For each of the nodes, a random node of the same graph."""
    if query.batch is None:
        return torch.randint(query.nodes, nodes.shape, generator=rng)
    sizes, graph = query.batch.bincount(), query.batch[nodes]
    return (sizes.cumsum(0) - sizes)[graph] + torch.randint(2**31, nodes.shape, generator=rng) % sizes[graph]


def synthetic(query: Query, rng: Generator) -> Query:
    """Graphs of these sizes that hold no real node and no real edge."""
    x = query.x.gather(0, torch.randint(query.nodes, query.x.shape, generator=rng))
    ends = _random_peers(query, query.edge_index[0, ::2], rng)
    return replace(query, x=x).with_edges(_both_ways(torch.stack([ends, _random_peers(query, ends, rng)])))


def shadow(query: Query, rng: Generator) -> Query:
    source, target = query.edge_index[:, torch.randperm(query.edge_index.shape[1], generator=rng)]
    edge = torch.full((query.nodes,), -1).scatter_reduce(0, target, torch.arange(len(source)), "amax")
    neighbour = torch.where(edge >= 0, F.pad(source, (0, 1))[edge], torch.arange(query.nodes))
    own = torch.rand(query.x.shape, generator=rng) < 0.5
    return replace(query, x=torch.where(own, query.x[neighbour[neighbour]], query.x[neighbour]))


def _nearest(query: Query, rng: Generator) -> Tensor:
    """Edges to each node's most similar nodes in its own graph, among a bounded number of candidates."""
    x, edges = F.normalize(query.x.float()), []
    for chunk in torch.arange(query.nodes).split(CANDIDATES // 4):
        if query.batch is None:
            others = torch.randperm(query.nodes, generator=rng)[:CANDIDATES]
            allowed = chunk[:, None] != others
        else:
            others = _random_peers(query, chunk.repeat(4), rng).unique()
            allowed = (chunk[:, None] != others) & (query.batch[chunk, None] == query.batch[others])
        best = (x[chunk] @ x[others].T).masked_fill(~allowed, -2).topk(min(NEIGHBOURS, len(others)))
        edges.append(
            torch.stack([others[best.indices], chunk[:, None].expand_as(best.indices)])[:, best.values > -2]
        )
    return torch.cat(edges, 1)


def _both_ways(edges: Tensor) -> Tensor:
    edges = edges[:, edges[0] != edges[1]]
    keys = torch.cat([edges[0] << 32 | edges[1], edges[1] << 32 | edges[0]]).unique()
    return torch.stack([keys >> 32, keys & 0xFFFFFFFF])
