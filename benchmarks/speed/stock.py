"""A built-in model of any task, run by PyG's own layers.

The heads are the product's, on edge lists: they are the gathers and scatters that a script would have.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from gnnguard_audit.networks.fast.run import ForwardPass
from torch import Tensor, nn
from torch_geometric.nn import dense

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.query import Query
from gnnguard_audit.models.blueprint import build
from gnnguard_audit.networks.fast.dense import DenseGraph
from gnnguard_audit.networks.fast.graph import EdgeListGraph
from gnnguard_audit.ownership.fingerprint.graphs import Fingerprint
from gnnguard_audit.settings.recipe import Architecture

# PyG's layers for a dense adjacency are the ones that give an absent edge a gradient.
DENSE: dict[str, Callable[[Any], nn.Module]] = {
    "gcn": lambda conv: dense.DenseGCNConv(conv.in_channels, conv.out_channels),
    "sage": lambda conv: dense.DenseSAGEConv(conv.in_channels, conv.out_channels),
    "gat": lambda conv: dense.DenseGATConv(conv.in_channels, conv.out_channels, conv.heads, conv.concat),
    "gin": lambda conv: dense.DenseGINConv(conv.nn),
    "mlp": lambda linear: linear,
}


class Stock(nn.Module):
    """Its weights are new ones, which is all that a timing needs."""

    def __init__(self, architecture: Architecture, dataset: Dataset, on_fingerprint: bool = False) -> None:
        super().__init__()
        self.architecture = architecture
        self.network: Any = build(architecture, dataset)
        if on_fingerprint:
            self.network.convs = nn.ModuleList(map(DENSE[architecture.kind], self.network.convs))

    def forward(self, query: Query) -> Tensor:
        graph = EdgeListGraph(query.features, query.edge_index, query.batch, query.items)
        return self._answer(self._encode(query.features, query.edge_index), graph)

    def on_fingerprint(self, fingerprint: Fingerprint, graph: DenseGraph) -> Tensor:
        x = fingerprint.x.unflatten(0, fingerprint.present.shape)
        return self._answer(self._encode(x, fingerprint.adjacency).flatten(0, 1), graph)

    def _encode(self, h: Tensor, edges: Tensor) -> Tensor:
        for layer, conv in enumerate(self.network.convs):
            if layer:
                h = F.dropout(h.relu(), self.architecture.dropout, self.training)
            h = conv(h) if self.architecture.kind == "mlp" else conv(h, edges)
        return h

    def _answer(self, nodes: Tensor, graph: Any) -> Tensor:
        self.network.encode = lambda run, relu=False: nodes.relu() if relu else nodes
        return self.network.answer(ForwardPass(graph))


def one_by_one(models: list[Stock]) -> Callable[[Fingerprint], Tensor]:
    """In place of an `Ensemble`."""
    for model in models:
        model.eval().requires_grad_(False)

    def answer(fingerprint: Fingerprint) -> Tensor:
        graph = DenseGraph(fingerprint.x, fingerprint.adjacency, fingerprint.present, fingerprint.items)
        return torch.stack([model.on_fingerprint(fingerprint, graph) for model in models])

    return answer
