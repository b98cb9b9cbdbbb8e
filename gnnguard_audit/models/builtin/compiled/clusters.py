"""Each graph's nodes, shared among its clusters and summed."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnguard_audit.models.builtin.compiled.kernel import Loop, kernel, stacked
from gnnguard_audit.models.builtin.compiled.vectors import load, store, total, zeros


@kernel
def _pool(clusters: int, width: int) -> Loop:
    def loop(spans: Any, shares: Any, h: Any, out: Any) -> None:
        for model in range(len(h)):
            for graph in range(len(spans)):
                start, stop = spans[graph]
                for cluster in range(clusters):
                    summed = zeros(width)
                    for node in range(start, stop):
                        summed += load(h, (model, node), width) * shares[model, node, cluster]
                    store(out, (model, graph, cluster), summed * (1 / max(1, stop - start)))

    return loop


@kernel
def _spread(clusters: int, width: int) -> Loop:
    def loop(spans: Any, shares: Any, h: Any, grad: Any, by_shares: Any, by_h: Any) -> None:
        for model in range(len(h)):
            for graph in range(len(spans)):
                start, stop = spans[graph]
                scale = np.float32(1 / max(1, stop - start))
                for node in range(start, stop):
                    value, by_value = load(h, (model, node), width) * scale, zeros(width)
                    for cluster in range(clusters):
                        pull = load(grad, (model, graph, cluster), width)
                        by_shares[model, node, cluster] = total(pull * value)
                        by_value += pull * shares[model, node, cluster]
                    store(by_h, (model, node), by_value * scale)
                for node in range(stop, spans[graph + 1, 0] if graph + 1 < len(spans) else h.shape[1]):
                    store(by_shares, (model, node), zeros(clusters))
                    store(by_h, (model, node), zeros(width))

    return loop


class Clusters(torch.autograd.Function):
    """[..., graphs, clusters, width]: each graph's transposed `shares` times `h`, over its node count.

    [graphs, 2] `spans` hold each graph's first node and the one after its last. They ascend from node 0, and
    may leave gaps.
    """

    @staticmethod
    def forward(ctx: Any, shares: Tensor, h: Tensor, spans: Tensor) -> Tensor:
        shares, h = shares.contiguous(), h.contiguous()
        ctx.sizes = shares.shape[-1], h.shape[-1]
        out = h.new_empty(*h.shape[:-2], len(spans), *ctx.sizes)
        _pool(*ctx.sizes)(spans, stacked(shares), stacked(h), stacked(out, 3))
        ctx.save_for_backward(shares, h, spans)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        shares, h, spans = ctx.saved_tensors
        by_shares, by_h = torch.empty_like(shares), torch.empty_like(h)
        _spread(*ctx.sizes)(
            spans, stacked(shares), stacked(h), stacked(grad, 3), stacked(by_shares), stacked(by_h)
        )
        return by_shares, by_h, None


@kernel
def _below_peak(clusters: int) -> Loop:
    def loop(scores: Any, out: Any) -> None:
        for node in range(len(out)):
            peak = scores[node, 0]
            for cluster in range(1, clusters):
                peak = max(peak, scores[node, cluster])
            store(out, (node,), load(scores, (node,), clusters) - peak)

    return loop


@kernel
def _normalise(clusters: int) -> Loop:
    def loop(out: Any) -> None:
        for node in range(len(out)):
            row = load(out, (node,), clusters)
            store(out, (node,), row * (np.float32(1) / total(row)))

    return loop


@kernel
def _softmax_backward(clusters: int) -> Loop:
    def loop(shares: Any, grad: Any, by_scores: Any) -> None:
        for node in range(len(shares)):
            share, pull = load(shares, (node,), clusters), load(grad, (node,), clusters)
            store(by_scores, (node,), share * (pull - total(share * pull)))

    return loop


class Softmax(torch.autograd.Function):
    """Each node's shares, from [..., nodes, clusters] scores."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor) -> Tensor:
        shares, clusters = scores.new_empty(scores.shape), scores.shape[-1]
        _below_peak(clusters)(scores.contiguous().view(-1, clusters), shares.view(-1, clusters))
        _normalise(clusters)(shares.exp_().view(-1, clusters))
        ctx.save_for_backward(shares)
        return shares

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        [shares], clusters = ctx.saved_tensors, grad.shape[-1]
        by_scores = torch.empty_like(shares)
        _softmax_backward(clusters)(*(t.contiguous().view(-1, clusters) for t in (shares, grad, by_scores)))
        return by_scores
