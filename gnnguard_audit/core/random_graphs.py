"""Random variations of a query's graph, for probes, fingerprints and students."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from gnnguard_audit.core.graph import Graph
from gnnguard_audit.core.query import Query

NEIGHBOURS, CANDIDATES = 3, 2048


def random_peers(groups: Tensor, nodes: Tensor, rng: Generator) -> Tensor:
    """For each of the nodes, a random one with the same number in the ascending `groups`."""
    if groups[0] == groups[-1]:
        return torch.randint(len(groups), nodes.shape, generator=rng)
    sizes, own = groups.bincount(), groups[nodes]
    return (sizes.cumsum(0) - sizes)[own] + torch.randint(2**31, nodes.shape, generator=rng) % sizes[own]


def resampled_features(
    graph: Graph, like: Tensor, rng: Generator, together: Sequence[tuple[int, int]] = ()
) -> Tensor:
    """A row for each node of `like`, with each column from another node of its type, so that no row is a
    record of the data. The columns of each (start, stop) in `together` come from one node."""
    donors = random_peers(graph.node_types, like[:, None].expand(-1, graph.width), rng)
    for start, stop in together:
        donors[:, start:stop] = donors[:, start : start + 1].clone()
    return graph.features.gather(0, donors)


def synthetic(query: Query, rng: Generator) -> Query:
    """Graphs of these sizes that hold no real node and no real edge."""
    features = resampled_features(query, torch.arange(query.nodes), rng)
    ends = torch.stack([random_peers(query.peer_groups, side, rng) for side in query.edge_index[:, ::2]])
    return query.with_features(features).with_edges(_both_ways(ends))


def shadow(query: Query, rng: Generator) -> Query:
    """Another graph of the same domain: these edges, with each node's features drawn from nodes near it."""
    source, target = query.edge_index[:, torch.randperm(query.edges, generator=rng)]
    edge = torch.full((query.nodes,), -1).scatter_reduce(0, target, torch.arange(len(source)), "amax")
    neighbour = torch.where(edge >= 0, F.pad(source, (0, 1))[edge], torch.arange(query.nodes))
    types, features = query.node_types, query.features
    neighbour = torch.where(types[neighbour] == types, neighbour, torch.arange(query.nodes))
    own = torch.rand(features.shape, generator=rng) < 0.5
    return query.with_features(torch.where(own, features[neighbour[neighbour]], features[neighbour]))


def nearest_neighbours(query: Query, rng: Generator) -> Query:
    """With edges to each node's most similar peers, among a bounded number of candidates."""
    features, groups, edges = F.normalize(query.features.float()), query.peer_groups, []
    for chunk in torch.arange(query.nodes).split(CANDIDATES // 4):
        if query.batch is None:
            others = torch.randperm(query.nodes, generator=rng)[:CANDIDATES]
        else:
            others = random_peers(groups, chunk.repeat(4), rng).unique()
        allowed = (chunk[:, None] != others) & (groups[chunk, None] == groups[others])
        similarity = (features[chunk] @ features[others].T).masked_fill(~allowed, -2)
        best = similarity.topk(min(NEIGHBOURS, len(others)))
        pairs = torch.stack([others[best.indices], chunk[:, None].expand_as(best.indices)])
        edges.append(pairs[:, best.values > -2])
    return query.with_edges(_both_ways(torch.cat(edges, 1)))


def thinned(query: Query, rng: Generator) -> Query:
    """Half of the edges, each with its reverse."""
    ends = query.edge_index.sort(0).values
    links, link = (ends[0] * query.nodes + ends[1]).unique(return_inverse=True)
    return query.keep_edges((torch.rand(len(links), generator=rng) < 0.5)[link])


def mixed_lone_nodes(query: Query, count: int, rng: Generator) -> Query:
    """Nodes that can be asked, with no edges. Each has most of one random node's features, and the rest of
    another's."""
    nodes = query.ends[0] if query.batch is None else range(query.nodes)
    own = torch.randint(nodes.start, nodes.stop, (count,), generator=rng)
    own = own[query.node_types[own].argsort(stable=True)]
    others = random_peers(query.node_types, own, rng)
    borrowed = torch.rand(1, query.width, generator=rng) < 0.3
    features = torch.where(borrowed, query.features[others], query.features[own])
    return query.lone_nodes(own).with_features(features)


def shuffled_peers(graph: Graph, rng: Generator) -> Tensor:
    """An order of the nodes that keeps each among those of its type and graph."""
    order = torch.randperm(graph.nodes, generator=rng)
    return order[graph.peer_groups[order].argsort(stable=True)]


def _both_ways(edges: Tensor) -> Tensor:
    edges = edges[:, edges[0] != edges[1]]
    keys = torch.cat([edges[0] << 32 | edges[1], edges[1] << 32 | edges[0]]).unique()
    return torch.stack([keys >> 32, keys & 0xFFFFFFFF])
