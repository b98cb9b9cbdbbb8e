"""A GAT layer after its projection, with no tensor of messages. One vector holds all the heads."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnguard_audit.networks.fast.compiled.kernel import Loop, inlined, kernel, repays
from gnnguard_audit.networks.fast.compiled.products import AHEAD, Rows
from gnnguard_audit.networks.fast.compiled.vectors import (
    LINE,
    add_to,
    at_least,
    load,
    prefetch,
    repeat,
    store,
    totals,
    zeros,
)

TILE = 32  # sources whose edges to one target are computed at once
# An absent edge may score above its target's peak. Capping the excess keeps its gradient finite.
HIGHEST = 2
LARGEST = 128  # wider rows take long to compile


def suits(h: Tensor, nodes: int) -> bool:
    return repays(h, nodes) and h.shape[1] <= LARGEST


@kernel
def _scores(heads: int, width: int) -> Loop:
    """Each node's score as a source and as a target, and each edge's less its target's `peaks`."""

    def loop(
        spans: Any, columns: Any, h: Any, vectors: Any, slope: float, ends: Any, peaks: Any, out: Any
    ) -> None:
        for node in range(len(h)):
            for end in range(2):
                scores = totals(load(h, (node,), width) * load(vectors, (end,), width), heads)
                store(ends, (end, node), scores)
        for span in range(len(spans)):
            node, start, stop = spans[span, 0], np.uint64(spans[span, 1]), np.uint64(spans[span, 2])
            target, peak = load(ends, (1, node), heads), zeros(heads) - np.inf
            for entry in range(start, stop):
                peak = at_least(load(ends, (0, columns[entry]), heads), peak)
            peak = at_least(peak + target, (peak + target) * slope)
            store(peaks, (node,), peak)
            for entry in range(start, stop):
                score = load(ends, (0, columns[entry]), heads) + target
                store(out, (entry,), at_least(score, score * slope) - peak)

    return loop


@kernel
def _forward(heads: int, width: int) -> Loop:
    """`scales` gets one over each target's sum of weights."""
    channels = width // heads

    def loop(
        spans: Any,
        columns: Any,
        counts: Any,
        weights: Any,
        h: Any,
        bias: Any,
        floor: float,
        scales: Any,
        out: Any,
    ) -> None:
        for span in range(len(spans)):
            node, start, stop = spans[span, 0], np.uint64(spans[span, 1]), np.uint64(spans[span, 2])
            for line in range(0, width, LINE):
                prefetch(out, (span + AHEAD, line))
            whole, summed = zeros(heads), zeros(width)
            for entry in range(start, stop):
                weight = load(weights, (entry,), heads) * counts[entry]
                whole += weight
                summed += load(h, (columns[entry],), width) * repeat(weight, channels)
            scale = (zeros(heads) + 1) / whole
            store(scales, (node,), scale)
            store(out, (node,), at_least(summed * repeat(scale, channels) + load(bias, (0,), width), floor))

    return loop


@kernel
def _backward(heads: int, width: int) -> Loop:
    """Unless they have no rows, `pulls` gets the gradient of each target's sum of messages, and `bases` minus
    that of its sum of weights."""
    channels = width // heads

    def loop(
        spans: Any, columns: Any, counts: Any, weights: Any, h: Any, vectors: Any, bias: Any,
        ends: Any, scales: Any, out: Any, grad: Any, slope: float, floor: float,
        pulls: Any, bases: Any, by_ends: Any, by_h: Any, by_vectors: Any, by_bias: Any,
    ) -> None:  # fmt: skip
        summed = zeros(width)
        for span in range(len(spans)):
            for line in range(0, width, LINE):
                prefetch(grad, (span + AHEAD, line))
                prefetch(out, (span + AHEAD, line))
                prefetch(h, (span + AHEAD, line))
                prefetch(by_h, (span + AHEAD, line))
            node, by_target = spans[span, 0], zeros(heads)
            result, target = load(out, (node,), width), load(ends, (1, node), heads)
            pull = load(grad, (node,), width) * (result > floor)
            summed += pull
            pull = pull * repeat(load(scales, (node,), heads), channels)
            base = totals(pull * (result - load(bias, (0,), width)), heads)
            if len(pulls):
                store(pulls, (node,), pull)
                store(bases, (node,), base)
            for entry in range(np.uint64(spans[span, 1]), np.uint64(spans[span, 2])):
                source, weight = columns[entry], load(weights, (entry,), heads) * counts[entry]
                add_to(by_h, (source,), pull * repeat(weight, channels))
                rising = (load(ends, (0, source), heads) + target) > 0
                by_score = (totals(pull * load(h, (source,), width), heads) - base) * weight
                by_score = by_score * (rising * (np.float32(1) - slope) + slope)
                add_to(by_ends, (0, source), by_score)
                by_target += by_score
            store(by_ends, (1, node), by_target)
        store(by_bias, (0,), summed)
        for node in range(len(h)):
            for end in range(2):
                by_end = repeat(load(by_ends, (end, node), heads), channels)
                add_to(by_h, (node,), by_end * load(vectors, (end,), width))
                add_to(by_vectors, (end,), by_end * load(h, (node,), width))

    return loop


@inlined
def _exp(x: Any) -> Any:
    """To five digits from -30 to `HIGHEST`, and constant beyond them: a short series, squared six times."""
    x = at_least(at_least(x, -30) * -1, -HIGHEST) * (-1 / 64)
    y = (((((x * (1 / 720) + 1 / 120) * x + 1 / 24) * x + 1 / 6) * x + 1 / 2) * x + 1) * x + 1
    for _ in range(6):
        y = y * y
    return y


@kernel
def _by_edges(heads: int, width: int) -> Loop:
    """Within each graph of so many `nodes`, the gradient of every edge's count. `columns` is room for one
    graph's transposed `h` and scores as sources."""
    channels = width // heads

    def loop(
        h: Any,
        ends: Any,
        peaks: Any,
        pulls: Any,
        bases: Any,
        slope: float,
        nodes: int,
        columns: Any,
        out: Any,
    ) -> None:
        for first in range(0, len(h), nodes):
            for place in range(np.uint64(nodes)):
                for k in range(width):
                    columns[k, place] = h[np.uint64(first) + place, k]
                for head in range(heads):
                    columns[width + head, place] = ends[0, np.uint64(first) + place, head]
            for node in range(np.uint64(first), np.uint64(first + nodes)):
                for start in range(0, nodes, TILE):
                    summed = zeros(TILE)
                    for head in range(heads):
                        by_weight = zeros(TILE) - bases[node, head]
                        for k in range(head * channels, (head + 1) * channels):
                            by_weight += load(columns, (k, start), TILE) * pulls[node, k]
                        score = load(columns, (width + head, start), TILE) + ends[1, node, head]
                        summed += _exp(at_least(score, score * slope) - peaks[node, head]) * by_weight
                    store(out, (node, start), summed)

    return loop


class Attention(torch.autograd.Function):
    """Each target's mean of its sources' [nodes, heads * channels], weighted by attention, with a bias and
    perhaps a ReLU. The targets are the first nodes, and each has an edge.

    `vectors` is [2, heads, channels]: what scores a source, and a target. `slope` is from 0 to 1.
    `dense` may hold the `counts` again as [graphs, targets, sources], to give each possible edge a gradient.
    """

    @staticmethod
    def forward(
        ctx: Any,
        h: Tensor,
        vectors: Tensor,
        bias: Tensor,
        rows: Rows,
        counts: Tensor,
        slope: float,
        relu: bool,
        dense: Tensor | None,
    ) -> Tensor:
        heads, width, targets = vectors.shape[1], h.shape[1], len(rows.offsets) - 1
        h, vectors, bias = h.contiguous(), vectors.flatten(1).contiguous(), bias.contiguous()
        ends, weights = h.new_empty(2, len(h), heads), h.new_empty(len(counts), heads)
        peaks, scales, out = (h.new_empty(targets, size) for size in (heads, heads, width))
        ctx.rows, ctx.numbers = rows, (np.float32(slope), np.float32(0 if relu else -np.inf))
        _scores(heads, width)(*rows.arrays, h, vectors, ctx.numbers[0], ends, peaks, weights)
        _forward(heads, width)(*rows.arrays, counts, weights.exp_(), h, bias, ctx.numbers[1], scales, out)
        ctx.save_for_backward(peaks, counts, weights, h, vectors, bias, ends, scales, out)
        ctx.shape = None if dense is None else dense.shape
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        peaks, *saved = ctx.saved_tensors
        h, vectors, bias, ends, scales, out = saved[2:]
        heads, dense = scales.shape[1], ctx.needs_input_grad[-1]
        pulls, bases = (torch.empty_like(t if dense else t[:0]) for t in (out, scales))
        _, by_h, by_vectors, by_bias = sums = [torch.zeros_like(t) for t in (ends, h, vectors, bias)]
        _backward(heads, h.shape[1])(
            *ctx.rows.arrays, *saved, grad.contiguous(), *ctx.numbers, pulls, bases, *sums
        )
        by_dense = None
        if dense:
            nodes = ctx.shape[1]
            columns = h.new_zeros(h.shape[1] + heads, nodes + -nodes % TILE)
            by_dense = h.new_empty(len(h), columns.shape[1])
            _by_edges(heads, h.shape[1])(
                h, ends, peaks, pulls, bases, ctx.numbers[0], nodes, columns, by_dense
            )
            by_dense = by_dense[:, :nodes].unflatten(0, ctx.shape[:2])
        return by_h, by_vectors.unflatten(1, (heads, -1)), by_bias, None, None, None, None, by_dense
