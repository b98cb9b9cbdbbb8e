"""PyG's stock GCN, GraphSAGE, GAT and GIN: their modules hold the weights, and these functions run them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import models

from gnnguard_audit.models.builtin.graph import Graph, Norm
from gnnguard_audit.models.builtin.run import Noise, Run
from gnnguard_audit.settings.recipe import Architecture

STOCK = {"gcn": models.GCN, "sage": models.GraphSAGE, "gat": models.GAT, "gin": models.GIN}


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
        return h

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
    return _convolve(run, conv.lin, h, "gcn", layer) + run.row(conv.bias)


def _sage(run: Run, conv: Any, h: Any, layer: int) -> Tensor:
    neighbours = _convolve(run, conv.lin_l, h, "mean", layer) + run.row(conv.lin_l.bias)
    return neighbours + run.project(conv.lin_r, run.graph.roots(h, layer))


def _gat(run: Run, conv: Any, h: Any, layer: int) -> Tensor:
    h = run.project(conv.lin, h).contiguous()
    heads = (conv.heads, -1)
    # Every head's two scores in one product: each row of `scorer` is zero outside its head's columns.
    own = torch.eye(conv.heads, device=h.device).repeat_interleave(conv.out_channels, 1)
    scorer = torch.cat([run.row(att) * own for att in (conv.att_src, conv.att_dst)], -2)
    scores = (scorer @ h.mT).mT
    source, target = scores[..., : conv.heads], scores[..., conv.heads :]
    out = run.graph.attend(h.unflatten(-1, heads), source, target, layer, run.noise)
    if conv.concat or conv.heads == 1:
        return out.flatten(-2) + run.row(conv.bias)
    # The heads' mean as a product, which is faster than a reduction over so short an axis.
    mean = torch.eye(conv.out_channels, device=h.device).repeat(1, conv.heads) / conv.heads
    return (mean @ out.flatten(-2).mT).mT + run.row(conv.bias)


def _gin(run: Run, conv: Any, h: Any, layer: int) -> Tensor:
    first, second = conv.nn.lins

    def summed(h: Tensor) -> Tensor:
        return run.graph.aggregate(h, "sum", layer).addcmul(run.graph.roots(h, layer), 1 + run.row(conv.eps))

    narrow = isinstance(h, Tensor) and h.shape[-1] <= len(first.weight)
    h = run.project(first, summed(h)) if narrow else summed(run.project(first, h))
    return run.linear(second, (h + run.row(first.bias)).relu_())


def _mlp(run: Run, linear: Any, h: Any, layer: int) -> Tensor:
    return run.linear(linear, run.graph.roots(h, layer))


LAYERS: dict[str, Callable[[Run, Any, Any, int], Tensor]] = {
    "gcn": _gcn,
    "sage": _sage,
    "gat": _gat,
    "gin": _gin,
    "mlp": _mlp,
}
