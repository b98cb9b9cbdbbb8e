"""The fingerprint: a few small graphs, and the items whose answers are read (section 3.3 of the paper)."""

from dataclasses import dataclass, replace
from itertools import cycle
from typing import Literal

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order
from torch import Generator, Tensor

from gnnguard_audit.data.domains import Domain
from gnnguard_audit.ownership.projection import project_attributes
from gnnguard_audit.query import Query
from gnnguard_audit.tasks.base import Dataset

PATCH = 8


@dataclass(frozen=True, kw_only=True)
class Shape:
    """How a fingerprint starts.

    `uniform` is the paper's: random edges, and attributes anywhere in their ranges. `marginal` draws each
    attribute as often as its values occur in the data. `data` starts from patches of the data itself.
    """

    start: Literal["uniform", "marginal", "data"] = "data"
    nodes: int = 64  # of the one graph, where the task's units are nodes
    graphs: int = 64  # where they are graphs
    graph_nodes: int | None = None  # default: the data's median, up to 32
    pairs: int = 512  # where items are pairs
    degree: float = 2.0  # of random graphs


@dataclass(frozen=True, eq=False)
class Fingerprint:
    x: Tensor  # [graphs * nodes, features]
    adjacency: Tensor  # [graphs, nodes, nodes] of 0 and 1; [g, u, v] is the edge from u to v
    items: Tensor  # [items, arity]

    def query(self, dataset: Dataset) -> Query:
        """The discrete graph, which is all that a suspect sees."""
        graphs, nodes, _ = self.adjacency.shape
        graph, source, target = self.adjacency.nonzero().T.cpu()
        batch = None if dataset.graph.batch is None else torch.arange(graphs).repeat_interleave(nodes)
        x = self.x if dataset.graph.x.is_floating_point() else self.x.round()
        edges = dataset.graph.with_edges(torch.stack([source, target]) + graph * nodes)
        return replace(edges, x=x.to("cpu", dataset.graph.x.dtype), items=self.items.cpu(), batch=batch)

    def tensors(self) -> dict[str, Tensor]:
        return {"x": self.x, "adjacency": self.adjacency, "items": self.items}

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
        graphs, nodes = shape.graphs, shape.graph_nodes or int(data.batch.bincount().median().clamp(2, 32))
    if shape.start == "data":
        x, links = _patches(data, graphs, nodes, rng)
    else:
        links = torch.rand(graphs, nodes, nodes, generator=rng) < shape.degree / (nodes - 1)
        links = links.triu(1) | (links.triu(1).mT if is_undirected(data) else links.tril(-1))
        count = graphs * nodes
        x = domain.uniform(count, rng) if shape.start == "uniform" else _marginal(data, domain, count, rng)
    units = nodes if data.batch is None else graphs
    if dataset.task.arity == 1:
        items = torch.arange(units)[:, None]
    else:
        # Each unit is paired with its next one, then with its next but one, and so on.
        index = torch.arange(shape.pairs)
        first = torch.cat([torch.arange(0, units, 2), torch.arange(1, units, 2)])[index % units]
        items = torch.stack([first, (first + 1 + index // units % (units - 1)) % units], 1)
    return Fingerprint(project_attributes(x, domain), links.float(), items)


def _marginal(data: Query, domain: Domain, count: int, rng: Generator) -> Tensor:
    """Each attribute comes from another node, so that no record of the data is among these."""
    donors = torch.randint(data.nodes, (count, data.x.shape[1]), generator=rng)
    for start, stop in domain.groups:
        donors[:, start:stop] = donors[:, start : start + 1].clone()
    return data.x.gather(0, donors).float()


def _patches(data: Query, graphs: int, nodes: int, rng: Generator) -> tuple[Tensor, Tensor]:
    """Neighbourhoods of random nodes, with the edges among them."""
    source, target = data.edge_index.numpy()
    edges = sparse.csr_array((np.ones(len(source)), (source, target)), shape=(data.nodes, data.nodes))
    both_ways, patch = edges + edges.T, PATCH if data.batch is None else nodes
    roots = torch.randperm(data.nodes, generator=rng)
    if data.batch is not None:  # those in graphs that are large enough come first
        roots = roots[(data.batch.bincount() < nodes)[data.batch[roots]].int().argsort(stable=True)]
    chosen: list[list[int]] = []
    stream = cycle(roots.tolist())
    for _ in range(graphs):
        members: dict[int, None] = {}
        while len(members) < nodes:
            reached = breadth_first_order(both_ways, next(stream), return_predecessors=False)
            members |= dict.fromkeys(sorted(reached[:patch].tolist()))
        chosen.append(list(members)[:nodes])
    links = torch.from_numpy(np.stack([edges[group][:, group].toarray() > 0 for group in chosen]))
    return data.x[torch.tensor(chosen).flatten()].float(), links.triu(1) | links.tril(-1)
