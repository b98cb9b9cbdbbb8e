"""PyG's stock GCN, GraphSAGE, GAT and GIN: their modules hold the weights, and these functions run them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import models

from gnnguard_audit.models.builtin.graph import Graph, Norm
from gnnguard_audit.models.builtin.run import NARROW, Noise, Run
from gnnguard_audit.settings.recipe import Architecture

STOCK = {"gcn": models.GCN, "sage": models.GraphSAGE, "gat": models.GAT, "gin": models.GIN}
# How each kind weighs a node's neighbours, as far as the graph alone decides it.
NORMS = {"gcn": "gcn", "sage": "mean", "gat": "loops", "gin": "sum", "mlp": "sum"}


class Network(nn.Module):
    """A stock encoder. Each task adds its head, and a `forward` that takes the task's usual arguments."""

    def __init__(self, architecture: Architecture, features: int, width: int | None) -> None:
        super().__init__()
        self.architecture = a = architecture
        if a.kind == "mlp":
            sizes = [features, *[a.hidden] * (a.layers - 1), width or a.hidden]
            self.convs = nn.ModuleList(map(nn.Linear, sizes, sizes[1:]))
        else:
            # The stock constructor draws the weights, so a seed gives what it gives in the owner's script.
            heads = {"heads": a.heads} if a.kind == "gat" else {}
            self.convs = STOCK[a.kind](features, a.hidden, a.layers, width, a.dropout, **heads).convs

    def answer(self, run: Run) -> Tensor:
        """[..., items, width] logits."""
        raise NotImplementedError

    def encode(self, run: Run) -> Tensor:
        h = run.graph.x
        for layer, conv in enumerate(self.convs):
            if layer:
                h = run.activate(h)
            h = LAYERS[self.architecture.kind](run, conv, h, layer)
        return run.graph.by_node(h)

    def plain(self, graph: Graph) -> Run:
        """A pass with the module's own weights, in its present mode."""
        rate = self.architecture.dropout
        return Run(graph, noise=Noise(rate) if self.training and rate else None)


def _convolve(run: Run, linear: Any, h: Any, norm: Norm, layer: int) -> Tensor:
    """Aggregation and projection commute, so the aggregation goes on whichever side is cheaper."""
    outputs, inputs = linear.weight.shape
    constant = h is run.graph.x and isinstance(h, Tensor) and not h.requires_grad
    if constant or (isinstance(h, Tensor) and inputs <= outputs):
        return run.project(linear, run.graph.aggregate(h, norm, layer))
    return run.graph.aggregate(run.project(linear, h), norm, layer)


def _gcn(run: Run, conv: Any, h: Any, layer: int) -> Tensor:
    return run.shifted(_convolve(run, conv.lin, h, "gcn", layer), conv.bias)


def _sage(run: Run, conv: Any, h: Any, layer: int) -> Tensor:
    neighbours = run.shifted(_convolve(run, conv.lin_l, h, "mean", layer), conv.lin_l.bias)
    return run.linear(conv.lin_r, run.graph.roots(h, layer), neighbours)


def _gat(run: Run, conv: Any, h: Any, layer: int) -> Tensor:
    h = run.project(conv.lin, h).contiguous()
    vectors = torch.cat([run.weight(conv.att_src), run.weight(conv.att_dst)], -3)
    out = run.graph.attention(h.unflatten(-1, (conv.heads, -1)), vectors, layer, run.noise).flatten(-2)
    if not conv.concat and conv.heads > 1:
        # The heads' mean as a product, which is faster than a reduction over so short an axis.
        mean = torch.eye(conv.out_channels, device=h.device).repeat(1, conv.heads) / conv.heads
        out = (mean @ out.mT).mT if conv.out_channels < NARROW else out @ mean.T
    return run.shifted(out, conv.bias)


def _gin(run: Run, conv: Any, h: Any, layer: int) -> Tensor:
    first, second = conv.nn.lins
    eps = run.row(conv.eps)
    if isinstance(h, Tensor) and h.shape[-1] <= len(first.weight):
        h = run.project(first, run.graph.with_neighbours(h, eps, layer))
    else:
        h = run.graph.with_neighbours(run.project(first, h), eps, layer)
    return run.linear(second, run.shifted(h, first.bias).relu_())


def _mlp(run: Run, linear: Any, h: Any, layer: int) -> Tensor:
    return run.linear(linear, run.graph.roots(h, layer))


LAYERS: dict[str, Callable[[Run, Any, Any, int], Tensor]] = {
    "gcn": _gcn,
    "sage": _sage,
    "gat": _gat,
    "gin": _gin,
    "mlp": _mlp,
}
