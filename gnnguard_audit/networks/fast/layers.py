"""The mathematics of each stock layer, on the weights of PyG's module for it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.networks.fast.compiled import attention
from gnnguard_audit.networks.fast.compiled.linear import Linear, suits
from gnnguard_audit.networks.fast.graph import FastGraph, Norm
from gnnguard_audit.networks.fast.noise import WindowNoise
from gnnguard_audit.networks.network import ForwardPass, Network

# Matrix products with fewer output columns than this are several times as fast transposed.
NARROW = 16


@dataclass
class FastPass(ForwardPass):
    graph: FastGraph
    weights: dict[Tensor, Tensor] | None = None  # in place of each of the module's tensors; may be stacks
    noise: WindowNoise | None = None
    pools: bool = False

    def encode(self, network: Network, relu: bool = False) -> Tensor:
        return self.graph.for_nodes(self._layers(network, relu, self))

    def mean_embedding(self, network: Network) -> Tensor:
        # An empty graph's mean is zero, and not the bias. A lone layer may have a sparse matrix as its input.
        if self.graph.has_empty_graphs or len(network.convs) == 1:
            return super().mean_embedding(network)
        return self._layers(network, False, replace(self, pools=True))

    def pooled(self, h: Tensor) -> Tensor:
        """A mean commutes with an affine map. So a layer whose output is to be pooled calls this before its
        last such map, which then has a row for each graph and not for each node."""
        return self.graph.pool(self.graph.for_nodes(h)) if self.pools else h

    def _layers(self, network: Network, relu: bool, last: FastPass) -> Tensor:
        h, apply = self.graph.x, LAYERS[network.architecture.kind]
        for layer, conv in enumerate(network.convs):
            if layer and self.noise:
                h = h * self.noise.mask(h)
            inner = layer + 1 < len(network.convs)
            h = apply(self if inner else last, conv, h, layer, relu or inner)
        return h

    def weight(self, tensor: Tensor) -> Tensor:
        return tensor if self.weights is None else self.weights[tensor]

    def linear(self, layer: Any, h: Any, onto: Tensor | None = None, relu: bool = False) -> Tensor:
        return self.affine(layer.weight, layer.bias, h, onto, relu)

    def affine(
        self, weight: Tensor, bias: Tensor | None, h: Any, onto: Tensor | None = None, relu: bool = False
    ) -> Tensor:
        """As `linear`. `h` may be a graph's sparse `x`."""
        weight = self.weight(weight)
        if isinstance(h, Tensor) and self.graph.compiles(h) and suits(h, weight):
            return Linear.apply(h, weight, None if bias is None else self.weight(bias), onto, relu)
        out = self._project(weight, h)
        return self.finished(out if onto is None else _add(onto, out), bias, relu)

    def finished(self, h: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        """Adds the bias and an optional ReLU. It may change `h` in place."""
        h = h if bias is None else _add(h, self.row(bias))
        return h if not relu else h.relu_() if h._base is None else h.relu()

    def _project(self, weight: Tensor, h: Any) -> Tensor:
        if not isinstance(h, Tensor):
            return h @ weight.mT
        if weight.dim() == 2:
            return (weight @ h.T).T if len(weight) < NARROW else F.linear(h, weight)
        if h.dim() == 2:  # one input for the whole stack, so one product
            shared = F.linear(h, weight.flatten(0, 1))
            return shared.unflatten(1, weight.shape[:2]).transpose(0, 1).contiguous()
        return torch.bmm(weight, h.mT).mT if weight.shape[1] < NARROW else torch.bmm(h, weight.mT)


def _add(h: Tensor, other: Tensor) -> Tensor:
    """In place, except in a view, for which autograd would make copies."""
    return h.add_(other) if h._base is None else h + other


def _convolve(
    run: FastPass,
    weight: Tensor,
    bias: Tensor | None,
    h: Any,
    aggregate: Callable[[Tensor], Tensor],
    relu: bool,
) -> Tensor:
    """Aggregation and projection commute, so the aggregation goes on whichever side is cheaper."""
    outputs, inputs = weight.shape
    constant = h is run.graph.x and isinstance(h, Tensor) and not h.requires_grad
    if constant or (isinstance(h, Tensor) and inputs <= outputs):
        return run.affine(weight, bias, aggregate(h), relu=relu)
    return run.finished(aggregate(run.affine(weight, None, h)), bias, relu)


def _aggregation(run: FastPass, norm: Norm, layer: int) -> Callable[[Tensor], Tensor]:
    return lambda h: run.pooled(run.graph.aggregate(h, norm, layer))


def _gcn(run: FastPass, conv: Any, h: Any, layer: int, relu: bool) -> Tensor:
    smoothed = _aggregation(run, run.graph.convolution, layer)
    return _convolve(run, conv.lin.weight, conv.bias, h, smoothed, relu)


def _sage(run: FastPass, conv: Any, h: Any, layer: int, relu: bool) -> Tensor:
    mean = _aggregation(run, "mean", layer)
    neighbours = _convolve(run, conv.lin_l.weight, None, h, mean, False)
    return run.affine(
        conv.lin_r.weight, conv.lin_l.bias, run.pooled(run.graph.roots(h, layer)), neighbours, relu
    )


def _gat(run: FastPass, conv: Any, h: Any, layer: int, relu: bool) -> Tensor:
    h, heads = run.linear(conv.lin, h).contiguous(), conv.heads
    vectors = torch.cat([run.weight(conv.att_src), run.weight(conv.att_dst)], -3)
    averaged = not conv.concat and heads > 1
    if run.noise or not (run.graph.compiles(h) and attention.suits(h, run.graph.nodes)):
        out = _attended(run, h, vectors, conv.negative_slope, layer)
    elif averaged:
        out = run.graph.attended(h, vectors, h.new_zeros(h.shape[1]), conv.negative_slope, False, layer)
    else:
        return run.pooled(
            run.graph.attended(h, vectors, run.weight(conv.bias), conv.negative_slope, relu, layer)
        )
    if averaged:
        out = reduce(torch.add, out.chunk(heads, -1)) / heads
    return run.finished(run.pooled(out), conv.bias, relu)


def _attended(run: FastPass, h: Tensor, vectors: Tensor, slope: float, layer: int) -> Tensor:
    # Every head's two scores in one product: each row of `scorer` is zero outside its head's columns.
    heads, channels = vectors.shape[-2:]
    own = torch.eye(heads, device=h.device).repeat_interleave(channels, 1)
    scorer = (vectors.flatten(-2).unsqueeze(-2) * own).flatten(-3, -2)
    source, target = (scorer @ h.mT).mT.chunk(2, -1)

    edges = run.graph.looped_edges(layer, heads)
    scores = F.leaky_relu(edges.sum_of_ends(source, run.graph.roots(target, layer)), slope)
    weights = edges.shifted(scores).exp() * edges.counts
    kept = weights * edges.mask(run.noise) if run.noise else weights
    # The clamp is for a stack's padding, whose rows have no edge.
    scale = edges.total(weights).clamp(min=1e-20).reciprocal()
    return (edges.aggregate(kept, h.unflatten(-1, (heads, -1))) * scale.unsqueeze(-1)).flatten(-2)


def _gin(run: FastPass, conv: Any, h: Any, layer: int, relu: bool) -> Tensor:
    def summed(h: Tensor) -> Tensor:
        return run.graph.aggregate(h, "sum", layer).addcmul(run.graph.roots(h, layer), 1 + run.row(conv.eps))

    first, second = conv.nn.lins
    return run.linear(
        second, run.pooled(_convolve(run, first.weight, first.bias, h, summed, True)), relu=relu
    )


def _mlp(run: FastPass, linear: Any, h: Any, layer: int, relu: bool) -> Tensor:
    return run.linear(linear, run.pooled(run.graph.roots(h, layer)), relu=relu)


LAYERS: dict[str, Callable[[FastPass, Any, Any, int, bool], Tensor]] = {
    "gcn": _gcn,
    "sage": _sage,
    "gat": _gat,
    "gin": _gin,
    "mlp": _mlp,
}
