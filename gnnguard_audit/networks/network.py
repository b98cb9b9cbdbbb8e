"""PyG's stock GCN, GraphSAGE, GAT and GIN, as the encoder of a built-in model."""

from dataclasses import dataclass
from typing import Any, cast

import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import models

from gnnguard_audit.networks.operations import EdgeListGraph, GraphOperations
from gnnguard_audit.settings.recipe import Architecture

STOCK = {"gcn": models.GCN, "sage": models.GraphSAGE, "gat": models.GAT, "gin": models.GIN}


class Network(nn.Module):
    """Each level adds its readout, and a `forward` that takes the level's usual arguments.

    As in PyG, only a GCN reads `edge_weight`, and `edge_attr` is taken and not read.
    """

    needs_all_nodes = False  # an answer depends on nodes beyond the item's neighbourhood

    def __init__(self, architecture: Architecture, features: int, width: int | None) -> None:
        super().__init__()
        self.architecture = a = architecture
        if a.kind == "mlp":
            sizes = [features, *[a.hidden] * (a.layers - 1), width or a.hidden]
            self.convs = nn.ModuleList(map(nn.Linear, sizes, sizes[1:], strict=False))
        else:
            # The stock constructor draws the weights, so a seed gives what it gives in the owner's script.
            heads = {"heads": a.heads} if a.kind == "gat" else {}
            self.convs = STOCK[a.kind](features, a.hidden, a.layers, width, a.dropout, **heads).convs

    def answer(self, run: ForwardPass) -> Tensor:
        """[..., items, width] logits."""
        raise NotImplementedError


@dataclass
class ForwardPass:
    """Runs a network by PyG's own layers, in the module's present mode. `fast/` has a quicker subclass."""

    graph: GraphOperations

    def encode(self, network: Network, relu: bool = False) -> Tensor:
        """Each node's embedding. With `relu`, the last layer ends in one as the others do."""
        graph, shape = cast(EdgeListGraph, self.graph), network.architecture
        edges = {"mlp": (), "gcn": (graph.edge_index, graph.edge_weight)}.get(shape.kind, (graph.edge_index,))
        h = network.convs[0](graph.x, *edges)
        for conv in network.convs[1:]:
            h = conv(F.dropout(h.relu(), shape.dropout, network.training), *edges)
        return h.relu() if relu else h

    def mean_embedding(self, network: Network) -> Tensor:
        """Each graph's mean of its nodes' embeddings."""
        return self.graph.pool(self.encode(network))

    def linear(self, layer: Any, h: Tensor, onto: Tensor | None = None, relu: bool = False) -> Tensor:
        """A linear layer's output, added to `onto`, which it may overwrite."""
        out = layer(h) if onto is None else onto + layer(h)
        return out.relu() if relu else out

    def weight(self, tensor: Tensor) -> Tensor:
        """What this pass uses for one of the module's tensors."""
        return tensor

    def row(self, tensor: Tensor) -> Tensor:
        """That weight as one row, to be broadcast over [..., rows, width]."""
        weight = self.weight(tensor)
        return weight.flatten() if weight.dim() == tensor.dim() else weight.reshape(len(weight), 1, -1)
