"""PyG's stock GCN, GraphSAGE, GAT and GIN: their modules hold the weights, and these functions run them."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import models

from gnnguard_audit.models.builtin.graph import Graph
from gnnguard_audit.models.builtin.run import Noise, Run
from gnnguard_audit.settings.recipe import Architecture

STOCK = {"gcn": models.GCN, "sage": models.GraphSAGE, "gat": models.GAT, "gin": models.GIN}
# How each kind weighs a node's neighbours, as far as the graph alone decides it.
NORMS = {"gcn": "gcn", "sage": "mean", "gat": "loops", "gin": "sum", "mlp": "sum"}


class Network(nn.Module):
    """A stock encoder. Each task adds its head, and a `forward` that takes the task's usual arguments.

    As in PyG, only a GCN reads `edge_weight`, and `edge_attr` is taken and not read.
    """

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

    def encode(self, run: Run, relu: bool = False) -> Tensor:
        """Each node's embedding. With `relu`, the last layer ends in one as the others do."""
        h, last = run.graph.x, len(self.convs) - 1
        for layer, conv in enumerate(self.convs):
            h = LAYERS[self.architecture.kind](
                run, conv, run.dropout(h) if layer else h, layer, relu or layer < last
            )
        return run.graph.by_node(h)

    def plain(self, graph: Graph) -> Run:
        """A pass with the module's own weights, in its present mode."""
        rate = self.architecture.dropout
        return Run(graph, noise=Noise(rate) if self.training and rate else None)


def _convolve(
    run: Run, weight: Tensor, bias: Tensor | None, h: Any, aggregate: Callable[[Tensor], Tensor], relu: bool
) -> Tensor:
    """Aggregation and projection commute, so the aggregation goes on whichever side is cheaper."""
    outputs, inputs = weight.shape
    constant = h is run.graph.x and isinstance(h, Tensor) and not h.requires_grad
    if constant or (isinstance(h, Tensor) and inputs <= outputs):
        return run.affine(weight, bias, aggregate(h), relu=relu)
    return run.finished(aggregate(run.affine(weight, None, h)), bias, relu)


def _gcn(run: Run, conv: Any, h: Any, layer: int, relu: bool) -> Tensor:
    smoothed = partial(run.graph.aggregate, norm=run.graph.convolution, layer=layer)
    return _convolve(run, conv.lin.weight, conv.bias, h, smoothed, relu)


def _sage(run: Run, conv: Any, h: Any, layer: int, relu: bool) -> Tensor:
    mean = partial(run.graph.aggregate, norm="mean", layer=layer)
    neighbours = _convolve(run, conv.lin_l.weight, None, h, mean, False)
    return run.affine(conv.lin_r.weight, conv.lin_l.bias, run.graph.roots(h, layer), neighbours, relu)


def _gat(run: Run, conv: Any, h: Any, layer: int, relu: bool) -> Tensor:
    h = run.linear(conv.lin, h).contiguous()
    vectors = torch.cat([run.weight(conv.att_src), run.weight(conv.att_dst)], -3)
    out = run.graph.attention(h, vectors, layer, run.noise)
    if not conv.concat and conv.heads > 1:
        out = reduce(torch.add, out.chunk(conv.heads, -1)) / conv.heads
    return run.finished(out, conv.bias, relu)


def _gin(run: Run, conv: Any, h: Any, layer: int, relu: bool) -> Tensor:
    first, second = conv.nn.lins
    summed = partial(run.graph.with_neighbours, eps=run.row(conv.eps), layer=layer)
    return run.linear(second, _convolve(run, first.weight, first.bias, h, summed, True), relu=relu)


def _mlp(run: Run, linear: Any, h: Any, layer: int, relu: bool) -> Tensor:
    return run.linear(linear, run.graph.roots(h, layer), relu=relu)


LAYERS: dict[str, Callable[[Run, Any, Any, int, bool], Tensor]] = {
    "gcn": _gcn,
    "sage": _sage,
    "gat": _gat,
    "gin": _gin,
    "mlp": _mlp,
}
