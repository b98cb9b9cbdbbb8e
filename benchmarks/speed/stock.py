"""A built-in model of any task, run by PyG's own layers.

The readouts are the product's, on edge lists: they are the gathers and scatters that a script would have.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import dense

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.query import Query
from gnnguard_audit.models.blueprint import build
from gnnguard_audit.networks.fast.dense import DenseGraph
from gnnguard_audit.networks.network import ForwardPass, Network
from gnnguard_audit.networks.operations import EdgeListGraph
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
        self.network: Any = build(architecture, dataset)
        if on_fingerprint:
            self.network.convs = nn.ModuleList(map(DENSE[architecture.kind], self.network.convs))

    def forward(self, query: Query) -> Tensor:
        graph = EdgeListGraph(query.features, query.edge_index, query.batch, query.items)
        return self.network.answer(ForwardPass(graph))


@dataclass
class _DensePass(ForwardPass):
    fingerprint: Fingerprint

    def encode(self, network: Network, relu: bool = False) -> Tensor:
        h = self.fingerprint.x.unflatten(0, self.fingerprint.present.shape)
        edges = () if network.architecture.kind == "mlp" else (self.fingerprint.adjacency,)
        for layer, conv in enumerate(network.convs):
            h = conv(h.relu() if layer else h, *edges)
        return (h.relu() if relu else h).flatten(0, 1)


def one_by_one(models: list[Stock]) -> Callable[[Fingerprint], Tensor]:
    """In place of an `Ensemble`."""
    for model in models:
        model.eval().requires_grad_(False)

    def answer(fingerprint: Fingerprint) -> Tensor:
        graph = DenseGraph(fingerprint.x, fingerprint.adjacency, fingerprint.present, fingerprint.items)
        return torch.stack([model.network.answer(_DensePass(graph, fingerprint)) for model in models])

    return answer
