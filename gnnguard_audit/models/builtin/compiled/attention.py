"""GAT's scores, softmax and aggregation, a row of the adjacency at a time.

There is one weight for each row, head and entry of the row, in that order.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnguard_audit.models.builtin.compiled.kernel import Loop, kernel, stacked
from gnnguard_audit.models.builtin.compiled.vectors import add_to, load, store, total, zeros
from gnnguard_audit.models.builtin.matrix import Compact

ATTENTION_SLOPE = 0.2
SLOPE, ZERO, ONE = np.float32(ATTENTION_SLOPE), np.float32(0), np.float32(1)


@kernel
def _score(heads: int, width: int) -> Loop:
    def loop(matrix: Any, own: Any, h: Any, vectors: Any, ends: Any, scores: Any) -> None:
        order, offsets, columns, _ = matrix
        for model in range(len(h)):
            for node in range(h.shape[1]):
                for head in range(heads):
                    value = load(h, (model, node, head), width)
                    for end in range(2):
                        ends[model, end, head, node] = total(value * load(vectors, (model, end, head), width))
            for row in order:
                place = np.uint64(offsets[row] * heads)
                for head in range(heads):
                    start, target, peak = place, ends[model, 1, head, own[row]], np.float32(-np.inf)
                    for entry in range(offsets[row], offsets[row + 1]):
                        score = ends[model, 0, head, columns[entry]] + target
                        scores[model, place] = score = max(score, SLOPE * score)
                        peak, place = max(peak, score), place + np.uint64(1)
                    while start < place:  # not a `range`, whose vector form is slower on so few
                        scores[model, start] -= peak
                        start += np.uint64(1)

    return loop


@kernel
def _gather(heads: int, width: int, masked: int) -> Loop:
    def loop(matrix: Any, h: Any, weights: Any, mask: Any, sums: Any, out: Any) -> None:
        order, offsets, columns, counts = matrix
        for model in range(len(h)):
            for row in order:
                place = np.uint64(offsets[row] * heads)
                for head in range(heads):
                    summed, weighed = zeros(width), ZERO
                    for entry in range(offsets[row], offsets[row + 1]):
                        weights[model, place] = weight = weights[model, place] * counts[entry]
                        weighed += weight
                        kept = weight * mask[place] if masked else weight
                        summed += load(h, (model, columns[entry], head), width) * kept
                        place += np.uint64(1)
                    sums[model, row, head] = weighed
                    store(out, (model, row, head), summed * (ONE / weighed))

    return loop


@kernel
def _scatter(heads: int, width: int, masked: int) -> Loop:
    def loop(graph: Any, kept: Any, grad: Any, by_h: Any, by_vectors: Any) -> None:
        ((order, offsets, columns, _), own, mask), (h, vectors, ends, weights, sums, by_ends, pulls) = (
            graph,
            kept,
        )
        for model in range(len(h)):
            for row in order:
                place = np.uint64(offsets[row] * heads)
                for head in range(heads):
                    start, mean, scale = place, ZERO, ONE / sums[model, row, head]
                    pull = load(grad, (model, row, head), width) * scale
                    for entry in range(offsets[row], offsets[row + 1]):
                        share = weights[model, place] * mask[place] if masked else weights[model, place]
                        add_to(by_h, (model, columns[entry], head), pull * share)
                        pulls[entry] = total(pull * load(h, (model, columns[entry], head), width)) * share
                        mean, place = mean + pulls[entry], place + np.uint64(1)
                    target, by_target, mean = ends[model, 1, head, own[row]], ZERO, mean * scale
                    for entry in range(offsets[row], offsets[row + 1]):
                        rising = np.float32(ends[model, 0, head, columns[entry]] + target > 0)
                        by_score = (pulls[entry] - weights[model, start] * mean) * max(rising, SLOPE)
                        by_ends[model, 0, head, columns[entry]] += by_score
                        by_target, start = by_target + by_score, start + np.uint64(1)
                    by_ends[model, 1, head, own[row]] += by_target
            for head in range(heads):
                first, second = load(vectors, (model, 0, head), width), load(vectors, (model, 1, head), width)
                by_first, by_second = zeros(width), zeros(width)
                for node in range(h.shape[1]):
                    value = load(h, (model, node, head), width)
                    by_source, by_target = by_ends[model, 0, head, node], by_ends[model, 1, head, node]
                    add_to(by_h, (model, node, head), first * by_source + second * by_target)
                    by_first, by_second = by_first + value * by_source, by_second + value * by_target
                store(by_vectors, (model, 0, head), by_first)
                store(by_vectors, (model, 1, head), by_second)

    return loop


class Attention(torch.autograd.Function):
    """[..., rows, heads * width] from [..., nodes, heads * width] and the [..., 2, heads, width] vectors that
    score a source and a target. `matrix` counts each row's edges and loop, and `own` is its node."""

    @staticmethod
    def forward(
        ctx: Any, h: Tensor, vectors: Tensor, matrix: Compact, own: Tensor, mask: Tensor | None
    ) -> Tensor:
        out = h.new_empty(*h.shape[:-2], len(own), h.shape[-1])
        ctx.shapes, vectors = (h.shape, vectors.shape), stacked(vectors, 3)
        (models, _, heads, width), nodes = vectors.shape, h.shape[-2]
        h = h.contiguous().view(models, nodes, heads, width)
        ctx.sizes, mask = (heads, width, mask is not None), h.new_empty(0) if mask is None else mask
        ends, weights = h.new_empty(models, 2, heads, nodes), h.new_empty(models, heads * len(matrix[2]))
        sums = h.new_empty(models, len(own), heads)
        _score(heads, width)(matrix, own, h, vectors, ends, weights)
        _gather(*ctx.sizes)(matrix, h, weights.exp_(), mask, sums, out.view(models, -1, heads, width))
        ctx.graph = matrix, own, mask
        ctx.save_for_backward(h, vectors, ends, weights, sums)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        kept = ctx.saved_tensors
        by_h, by_vectors, by_ends = map(torch.zeros_like, kept[:3])
        pulls = grad.new_empty(len(ctx.graph[0][2]))
        grad = grad.contiguous().view(len(by_h), -1, *by_h.shape[2:])
        _scatter(*ctx.sizes)(ctx.graph, (*kept, by_ends, pulls), grad, by_h, by_vectors)
        return by_h.view(ctx.shapes[0]), by_vectors.view(ctx.shapes[1]), None, None, None
