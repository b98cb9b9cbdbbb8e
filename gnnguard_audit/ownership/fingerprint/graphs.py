"""The fingerprint: a few small graphs, and the items whose answers are read (section 3.3 of the paper)."""

from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any, Literal

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order
from torch import Generator, Tensor

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.domains import Domain
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.random_graphs import resampled_features
from gnnguard_audit.ownership.fingerprint.projection import project_attributes

PATCH = 8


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

    def within(self, items: int) -> "Shape":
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

    def query(self, dataset: Dataset) -> Query:
        """The discrete graph, which is all that a suspect sees."""
        present = self.present.cpu()
        number = present.flatten().cumsum(0).view_as(present) - 1
        graph, source, target = self.adjacency.nonzero().T.cpu()
        data, features = dataset.graph, self.x[self.present.flatten()]
        features = features if data.features.is_floating_point() else features.round()
        query = data.with_edges(torch.stack([number[graph, source], number[graph, target]]))
        query = query.with_features(features.to("cpu", data.features.dtype)).asking(self.items.cpu())
        return query if data.batch is None else query.with_batch(present.nonzero()[:, 0])

    def tensors(self) -> dict[str, Tensor]:
        return {"x": self.x, "adjacency": self.adjacency, "present": self.present, "items": self.items}

    def to(self, device: torch.device | str) -> "Fingerprint":
        return Fingerprint(**{name: tensor.to(device) for name, tensor in self.tensors().items()})


def is_undirected(query: Query) -> bool:
    source, target = query.edge_index
    return torch.equal((source * query.nodes + target).unique(), (target * query.nodes + source).unique())


def first_fingerprint(dataset: Dataset, domain: Domain, shape: Shape, rng: Generator) -> Fingerprint:
    data = dataset.graph
    if data.batch is None:
        graphs, nodes = 1, max(2, min(shape.nodes, data.nodes))
    else:
        graphs, nodes = shape.graphs, shape.graph_nodes or int(data.batch.bincount().max().clamp(2, 32))
    if shape.start == "data":
        x, links, present = _patches(data, graphs, nodes, rng)
    else:
        links = torch.rand(graphs, nodes, nodes, generator=rng) < shape.degree / (nodes - 1)
        links = links.triu(1) | (links.triu(1).mT if is_undirected(data) else links.tril(-1))
        count, present = graphs * nodes, torch.ones(graphs, nodes, dtype=torch.bool)
        if shape.start == "uniform":
            x = domain.uniform(count, rng)
        else:
            x = resampled_features(data, torch.zeros(count, dtype=torch.long), rng, domain.groups).float()
    items = dataset.level.covering_items(nodes if data.batch is None else graphs, shape.pairs)
    return Fingerprint(project_attributes(x, domain), links.float(), present, items)


def _patches(data: Query, graphs: int, nodes: int, rng: Generator) -> tuple[Tensor, Tensor, Tensor]:
    """Neighbourhoods of random nodes, with the edges among them: several in the one graph, or one a graph."""
    source, target = data.edge_index.numpy()
    edges = sparse.csr_array((np.ones(len(source)), (source, target)), shape=(data.nodes, data.nodes))
    both_ways = edges + edges.T

    def around(root: int, count: int) -> list[int]:
        return sorted(breadth_first_order(both_ways, root, return_predecessors=False)[:count].tolist())

    roots = torch.randperm(data.nodes, generator=rng).tolist()
    if data.batch is None:
        members: dict[int, None] = {}
        while len(members) < nodes and roots:
            members |= dict.fromkeys(around(roots.pop(), PATCH))
        groups = [list(members)[:nodes]]
    else:
        root_of = dict(zip(data.batch[roots].tolist(), roots, strict=True))
        order = torch.randperm(data.units, generator=rng).tolist()
        groups = [around(root_of[graph], nodes) for graph in islice(cycle(order), graphs)]
    x, links = (
        torch.zeros(graphs, nodes, data.width),
        torch.zeros(graphs, nodes, nodes, dtype=torch.bool),
    )
    for i, group in enumerate(groups):
        x[i, : len(group)] = data.features[group].float()
        links[i, : len(group), : len(group)] = torch.from_numpy(edges[group][:, group].toarray() > 0)
    present = torch.arange(nodes) < torch.tensor([len(group) for group in groups])[:, None]
    return x.flatten(0, 1), links.triu(1) | links.tril(-1), present
