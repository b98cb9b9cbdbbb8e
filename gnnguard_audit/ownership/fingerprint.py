"""The fingerprint: a few small graphs, and the items whose answers are read (section 3.3 of the paper)."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Generator, Tensor

from gnnguard_audit.data.domains import Domain
from gnnguard_audit.ownership.projection import project_attributes
from gnnguard_audit.query import Query
from gnnguard_audit.tasks.base import Dataset


@dataclass(frozen=True, kw_only=True)
class Shape:
    nodes: int = 32  # in each graph
    graphs: int = 64  # where the task's units are graphs; otherwise there is one
    pairs: int = 64  # where its items are pairs
    degree: float = 2.0
    # uniform: anywhere in each attribute's range. marginal: as often as each value occurs in the data.
    attributes: Literal["uniform", "marginal"] = "marginal"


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


def random_fingerprint(dataset: Dataset, domain: Domain, shape: Shape, rng: Generator) -> Fingerprint:
    graphs = 1 if dataset.graph.batch is None else shape.graphs
    units, nodes = shape.nodes if dataset.graph.batch is None else graphs, graphs * shape.nodes
    links = torch.rand(graphs, shape.nodes, shape.nodes, generator=rng) < shape.degree / (shape.nodes - 1)
    upper = links.triu(1)
    adjacency = upper | (upper.mT if is_undirected(dataset.graph) else links.tril(-1))
    if shape.attributes == "uniform":
        x = domain.uniform(nodes, rng)
    else:
        # Each attribute comes from another node, so that no record of the data is in the fingerprint.
        donors = torch.randint(dataset.graph.nodes, (nodes, dataset.features), generator=rng)
        for start, stop in domain.groups:
            donors[:, start:stop] = donors[:, start : start + 1].clone()
        x = dataset.graph.x.gather(0, donors).float()
    if dataset.task.arity == 1:
        items = torch.arange(units)[:, None]
    else:
        # Each unit is paired with its next one, then its next but one, and so on.
        index = torch.arange(shape.pairs)
        first = torch.cat([torch.arange(0, units, 2), torch.arange(1, units, 2)])[index % units]
        items = torch.stack([first, (first + 1 + index // units % (units - 1)) % units], 1)
    return Fingerprint(project_attributes(x, domain), adjacency.float(), items)
