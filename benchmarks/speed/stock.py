"""A built-in model of any task, run by PyG's own layers.

The readouts are the product's, on edge lists: they are the gathers and scatters that a script would have.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import dense

from gnnguard_audit.core.query import Query
from gnnguard_audit.networks.fast.dense import DenseGraph
from gnnguard_audit.networks.network import ForwardPass, Network
from gnnguard_audit.networks.operations import EdgeListGraph
from gnnguard_audit.ownership.fingerprint.graphs import Fingerprint

# PyG's layers for a dense adjacency are the ones that give an absent edge a gradient.
DENSE: dict[str, Callable[[Any], nn.Module]] = {
    "gcn": lambda conv: dense.DenseGCNConv(conv.in_channels, conv.out_channels),
    "sage": lambda conv: dense.DenseSAGEConv(conv.in_channels, conv.out_channels),
    "gat": lambda conv: dense.DenseGATConv(conv.in_channels, conv.out_channels, conv.heads, conv.concat),
    "gin": lambda conv: dense.DenseGINConv(conv.nn),
    "mlp": lambda linear: linear,
}


def stock_answer(network: Network, query: Query) -> Tensor:
    graph = EdgeListGraph(query.features.to_dense(), query.edge_index, query.batch, query.items)
    return network.answer(ForwardPass(graph))


def _as_dense(kind: str, conv: Any) -> nn.Module:
    """With the same weights."""
    # A copy, since a dense GIN draws new weights for the MLP that it is given.
    layer, weights = DENSE[kind](deepcopy(conv)), conv.state_dict()
    if kind == "sage":
        names = {
            "lin_rel.weight": "lin_l.weight",
            "lin_root.weight": "lin_r.weight",
            "lin_root.bias": "lin_l.bias",
        }
        weights = {name: weights[own] for name, own in names.items()}
    layer.load_state_dict({name: weights[name].view_as(own) for name, own in layer.state_dict().items()})
    return layer


@dataclass
class _DensePass(ForwardPass):
    fingerprint: Fingerprint

    def encode(self, network: Network, relu: bool = False) -> Tensor:
        h = self.fingerprint.x.unflatten(0, self.fingerprint.present.shape)
        edges = () if network.architecture.kind == "mlp" else (self.fingerprint.adjacency,)
        for layer, conv in enumerate(network.convs):
            h = conv(h.relu() if layer else h, *edges)
        return (h.relu() if relu else h).flatten(0, 1)


def one_by_one(networks: list[Any]) -> Callable[[Fingerprint], Tensor]:
    """In place of an `Ensemble`. The networks get dense layers."""
    for network in networks:
        kind, device = network.architecture.kind, next(network.parameters()).device
        network.convs = nn.ModuleList(_as_dense(kind, conv) for conv in network.convs)
        network.to(device).eval().requires_grad_(False)

    def answer(fingerprint: Fingerprint) -> Tensor:
        graph = DenseGraph(fingerprint.x, fingerprint.adjacency, fingerprint.present, fingerprint.items)
        return torch.stack([network.answer(_DensePass(graph, fingerprint)) for network in networks])

    return answer
