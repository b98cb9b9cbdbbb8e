"""The fingerprint: a few small graphs, and the items whose answers are read (section 3.3 of the paper)."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice
from typing import Any, Literal

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order
from torch import Generator, Tensor

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.hashing import field_values, generator
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.random_graphs import resampled_features, synthetic
from gnnguard_audit.ownership.fingerprint.projection import project_types

PATCH = 8
CANDIDATES, MOST_CANDIDATES, MOST_IN_PLACE = 8, 4096, 512
CHOSEN_VALUES = 2048  # in the answers to a choice of the data's own items


@dataclass(frozen=True, kw_only=True)
class Shape:
    """How a fingerprint starts.

    `uniform` is the paper's: random edges, and attributes anywhere in their ranges. `marginal` draws each
    attribute as often as its values occur in the data. `data` starts from patches of the data itself.
    """

    start: Literal["uniform", "marginal", "data"] = "marginal"
    nodes: int = 128  # of the one graph, where the task's units are nodes
    graphs: int = 128  # where they are graphs
    graph_nodes: int | None = None  # the most in each; default: as in the data, up to 32
    pairs: int = 2048  # where items are pairs
    degree: float = 2.0  # of random graphs
    # Where a model cannot answer on a new graph, the fingerprint is a choice of items on all the data's
    # nodes.
    in_place: bool = False
    chosen: int | None = None  # how many of those; default: as many as a new graph would have

    def items(self, dataset: Dataset) -> int:
        """How many are kept of those in place."""
        if self.chosen:
            return self.chosen
        return self.nodes if dataset.graph.items.shape[1] == 1 else min(self.pairs, MOST_IN_PLACE)

    def of_data(self, dataset: Dataset) -> Shape:
        """The fingerprint's rival: a choice of the data's own items."""
        return replace(
            self, start="data", in_place=True, chosen=max(self.nodes, CHOSEN_VALUES // dataset.head.width)
        )

    def within(self, items: int) -> Shape:
        """No larger than a budget of answers allows."""
        sizes: dict[str, Any] = {
            name: min(getattr(self, name), items) for name in ("nodes", "graphs", "pairs")
        }
        return replace(self, **sizes)


@dataclass(frozen=True, eq=False)
class Fingerprint:
    x: Tensor  # [graphs * nodes, features]
    adjacency: Tensor  # [graphs, nodes, nodes] of 0 and 1; [g, u, v] is the edge from u to v
    present: Tensor  # [graphs, nodes]; False for the last nodes of a smaller graph, which have no edges
    items: Tensor  # [items, arity]
    types: Tensor | None = None  # [graphs, nodes], if the data has several: ascending among those present
    # With no graphs, the items are the data's own. Or they lie on the synthetic graph that this seed draws.
    seed: Tensor | None = None

    @property
    def in_place(self) -> bool:
        return not len(self.x)

    @cached_property
    def node_types(self) -> Tensor:
        """[graphs * nodes]"""
        return (
            torch.zeros_like(self.present, dtype=torch.long).flatten()
            if self.types is None
            else self.types.flatten()
        )

    @cached_property
    def order(self) -> Tensor:
        """The row of `x` that each node of the query has."""
        rows = self.present.flatten().nonzero()[:, 0]
        return rows[self.node_types[rows].argsort(stable=True)].cpu()

    def query(self, dataset: Dataset) -> Query:
        """The discrete graph, which is all that a suspect sees."""
        data, order = dataset.sample, self.order
        if self.in_place:
            graph = data if self.seed is None else synthetic(data, generator("fingerprint", int(self.seed)))
            return graph.asking(self.items.cpu())
        number = torch.zeros(len(self.x), dtype=torch.long).index_put_((order,), torch.arange(len(order)))
        graph, source, target = self.adjacency.nonzero().T.cpu()
        edges = number.view(self.present.shape)[graph, torch.stack([source, target])]
        features = self.x.cpu()[order]
        features = features if data.features.is_floating_point() else features.round()
        batch = None if data.batch is None else order // self.present.shape[1]
        query = data.rebuilt(self.node_types.cpu()[order], features.to(data.features.dtype), edges, batch)
        return query.asking(self.items.cpu())

    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in field_values(self) if tensor is not None}

    def to(self, device: torch.device | str) -> Fingerprint:
        return Fingerprint(**{name: tensor.to(device) for name, tensor in self.tensors().items()})


def is_undirected(query: Query) -> bool:
    source, target = query.edge_index
    return torch.equal((source * query.nodes + target).unique(), (target * query.nodes + source).unique())


def first_fingerprint(dataset: Dataset, shape: Shape, rng: Generator) -> Fingerprint:
    data, domains = dataset.sample, dataset.domains
    if shape.in_place:
        return _in_place(dataset, shape, rng)
    if data.batch is None:
        graphs, nodes = 1, max(2, min(shape.nodes, data.nodes))
    else:
        graphs, nodes = shape.graphs, shape.graph_nodes or int(data.batch.bincount().max().clamp(2, 32))
    if shape.start == "data":
        x, links, present, types = _patches(data, graphs, nodes, rng)
    else:
        links = torch.rand(graphs, nodes, nodes, generator=rng) < shape.degree / (nodes - 1)
        links = links.triu(1) | (links.triu(1).mT if is_undirected(data) else links.tril(-1))
        present, types = (
            torch.ones(graphs, nodes, dtype=torch.bool),
            _spread_types(data, nodes).expand(graphs, -1),
        )
        x = torch.zeros(graphs * nodes, data.width)
        for kind in types.unique().tolist():
            own, domain = types.flatten() == kind, domains[kind]
            like = torch.searchsorted(data.node_types, kind).expand(int(own.sum()))
            uniform = shape.start == "uniform"
            x[own] = (
                domain.uniform(len(like), rng)
                if uniform
                else resampled_features(data, like, rng, domain.groups).float()
            )
    links &= possible_edges(data, types, present)
    x, empty = project_types(x, types.flatten(), domains), torch.zeros(0, 1, dtype=torch.long)
    made = Fingerprint(x, links.float(), present, empty, types.contiguous() if len(domains) > 1 else None)
    return replace(made, items=dataset.level.covering_items(made.query(dataset), shape.pairs))


def possible_edges(data: Query, types: Tensor, present: Tensor) -> Tensor:
    """[graphs, nodes, nodes]: where an edge would join two nodes of types that the data joins."""
    joinable = data.joinable.to(types.device)[types.unsqueeze(2), types.unsqueeze(1)]
    return joinable & present.unsqueeze(1) & present.unsqueeze(2) & bool(data.edges)


def _in_place(dataset: Dataset, shape: Shape, rng: Generator) -> Fingerprint:
    """More items than are kept, on all the data's nodes."""
    seed = None if shape.start == "data" else torch.randint(2**31, (), generator=rng)
    empty = torch.zeros(0, 0)
    made = Fingerprint(empty, empty[..., None], empty.bool(), dataset.sample.items, seed=seed)
    count = min(CANDIDATES * shape.items(dataset), MOST_CANDIDATES)
    return replace(made, items=dataset.level.sample_items(made.query(dataset), count, rng))


def _spread_types(data: Query, nodes: int) -> Tensor:
    """[nodes] ascending: each type that the data has nodes of, and that of the items twice as often."""
    kinds = data.node_types.unique()
    if data.batch is None:
        kinds = torch.cat([data.node_types[[end.start for end in data.ends]].unique(), kinds])
    return kinds[torch.arange(nodes) % len(kinds)].sort().values


def _patches(data: Query, graphs: int, nodes: int, rng: Generator) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Neighbourhoods of random nodes, with the edges among them: several in the one graph, or one a graph."""
    source, target = data.edge_index.numpy()
    edges = sparse.csr_array((np.ones(len(source)), (source, target)), shape=(data.nodes, data.nodes))
    both_ways = edges + edges.T

    def around(root: int, count: int) -> list[int]:
        if not data.edges and data.batch is not None:  # a point cloud
            return (data.batch == data.batch[root]).nonzero()[:count, 0].tolist()
        return sorted(breadth_first_order(both_ways, root, return_predecessors=False)[:count].tolist())

    roots = torch.randperm(data.nodes, generator=rng).tolist()
    if data.batch is None:
        if data.ends[0] != range(data.nodes):  # the first ones are nodes that can be asked, of either end
            asked = [[root for root in roots if root in end][: nodes // (2 * PATCH) + 1] for end in data.ends]
            roots += [root for both in zip(*asked, strict=False) for root in both]
        members: dict[int, None] = {}
        while len(members) < nodes and roots:
            members |= dict.fromkeys(around(roots.pop(), PATCH))
        groups = [sorted(list(members)[:nodes], key=lambda node: int(data.node_types[node]))]
    else:
        root_of = dict(zip(data.batch[roots].tolist(), roots, strict=True))
        order = torch.randperm(data.units, generator=rng).tolist()
        groups = [around(root_of[graph], nodes) for graph in islice(cycle(order), graphs)]
    x, links = (
        torch.zeros(graphs, nodes, data.width),
        torch.zeros(graphs, nodes, nodes, dtype=torch.bool),
    )
    types = torch.zeros(graphs, nodes, dtype=torch.long)
    for i, group in enumerate(groups):
        types[i, : len(group)] = data.node_types[group]
        x[i, : len(group)] = data.features[group].float()
        links[i, : len(group), : len(group)] = torch.from_numpy(edges[group][:, group].toarray() > 0)
    present = torch.arange(nodes) < torch.tensor([len(group) for group in groups])[:, None]
    return x.flatten(0, 1), links.triu(1) | links.tril(-1), present, types
