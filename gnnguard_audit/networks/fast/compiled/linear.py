"""A narrow linear layer with its bias and ReLU, in one pass over the rows."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.networks.fast.compiled.kernel import Loop, inlined, kernel, repays
from gnnguard_audit.networks.fast.compiled.vectors import LINE, add_to, at_least, load, prefetch, store, zeros

# Four rows of this many columns are summed at once, which fills the registers.
TILE = 16
BLOCK = 64  # rows that stay in the first cache
LINES = 8  # of the cache, fetched for each tile of the weights' gradient: a block's worth for a layer of 32
LARGEST = 64  # BLAS is as fast on a layer with more inputs or outputs
NO_BIAS, NO_ROWS = torch.empty(0).float(), torch.empty(0, 0).float()


def suits(h: Tensor, weight: Tensor) -> bool:
    outputs, inputs = weight.shape
    # Inputs of the wrong width are left to torch, which refuses them.
    return repays(h, len(h)) and h.shape[1] == inputs and max(inputs, outputs) <= LARGEST and _tiles(outputs)


def _tiles(width: int) -> bool:
    return width < TILE or width % TILE == 0


@inlined
def _multiply(
    h: Any,
    begin: int,
    end: int,
    table: Any,
    bias: Any,
    onto: Any,
    floor: float,
    out: Any,
    first: int,
    tile: int,
) -> None:
    """These rows of `h`, into `out`, whose row `first` is for row 0."""
    last, shift = np.uint64(end - 1), np.uint64(first)
    for row in range(begin, end, 4):
        p, q = np.uint64(row), min(np.uint64(row + 1), last)
        r, s = min(np.uint64(row + 2), last), min(np.uint64(row + 3), last)
        for column in range(0, out.shape[1], tile):
            a = b = c = d = load(bias, (column,), tile) if len(bias) else zeros(tile)
            if len(onto):
                a, b = a + load(onto, (p, column), tile), b + load(onto, (q, column), tile)
                c, d = c + load(onto, (r, column), tile), d + load(onto, (s, column), tile)
            for k in range(h.shape[1]):
                w = load(table, (k, column), tile)
                a, b = a + w * h[p, k], b + w * h[q, k]
                c, d = c + w * h[r, k], d + w * h[s, k]
            store(out, (p + shift, column), at_least(a, floor))
            store(out, (q + shift, column), at_least(b, floor))
            store(out, (r + shift, column), at_least(c, floor))
            store(out, (s + shift, column), at_least(d, floor))


@kernel
def _forward(tile: int) -> Loop:
    def loop(h: Any, table: Any, bias: Any, onto: Any, floor: float, out: Any) -> None:
        _multiply(h, 0, len(h), table, bias, onto, floor, out, 0, tile)

    return loop


@kernel
def _backward(tile: int) -> Loop:
    """A block at a time, `block` gets the gradient that the ReLU of `out` lets through. An array with no rows
    is not read or written: `out` where there is no ReLU, and a gradient that is not wanted."""

    def loop(
        h: Any,
        weight: Any,
        grad: Any,
        out: Any,
        block: Any,
        by_onto: Any,
        by_table: Any,
        by_bias: Any,
        by_h: Any,
    ) -> None:
        rows, outputs = grad.shape
        inputs = h.shape[1]
        last, no_bias, no_rows = np.uint64(inputs - 1), by_bias[:0], by_h[:0]
        for start in range(0, rows, BLOCK):
            count, shift = min(BLOCK, rows - start), np.uint64(start)
            for column in range(0, outputs, tile):
                summed = zeros(tile)
                for row in range(count):
                    g = load(grad, (start + row, column), tile)
                    if len(out):
                        g = g * (load(out, (start + row, column), tile) > 0)
                    if len(by_onto):
                        store(by_onto, (start + row, column), g)
                    store(block, (row, column), g)
                    summed += g
                add_to(by_bias, (column,), summed)
            # The next block is fetched a little at a time, while the processor is busy with this one.
            ahead, ahead_in_h = (start + BLOCK) * outputs, (start + BLOCK) * inputs
            for column in range(0, outputs if len(by_table) else 0, tile):
                for k in range(0, inputs, 4):
                    p, q = np.uint64(k), min(np.uint64(k + 1), last)
                    r, s = min(np.uint64(k + 2), last), min(np.uint64(k + 3), last)
                    a = b = c = d = zeros(tile)
                    for place in range(np.uint64(count)):
                        g, own = load(block, (place, column), tile), place + shift
                        a, b = a + g * h[own, p], b + g * h[own, q]
                        c, d = c + g * h[own, r], d + g * h[own, s]
                    for _ in range(LINES):
                        prefetch(grad, (0, ahead))
                        prefetch(out, (0, ahead))
                        prefetch(h, (0, ahead_in_h))
                        ahead, ahead_in_h = ahead + LINE, ahead_in_h + LINE
                    add_to(by_table, (k, column), a)
                    add_to(by_table, (k + 1, column), b)
                    add_to(by_table, (k + 2, column), c)
                    add_to(by_table, (k + 3, column), d)
            for begin in range(0, count if len(by_h) else 0, 4):
                for place in range(0, 0 if len(by_table) else 4 * outputs, LINE):
                    prefetch(grad, (start + BLOCK + begin, place))
                    prefetch(out, (start + BLOCK + begin, place))
                end = min(begin + 4, count)
                _multiply(block, begin, end, weight, no_bias, no_rows, -np.inf, by_h, start, TILE)

    return loop


class Linear(torch.autograd.Function):
    """`onto + h @ weight.mT + bias`, and perhaps its ReLU."""

    @staticmethod
    def forward(
        ctx: Any, h: Tensor, weight: Tensor, bias: Tensor | None, onto: Tensor | None, relu: bool
    ) -> Tensor:
        h, out = h.contiguous(), h.new_empty(len(h), len(weight))
        bias, onto = NO_BIAS if bias is None else bias, NO_ROWS if onto is None else onto.contiguous()
        floor = 0.0 if relu else -np.inf
        _forward(min(TILE, len(weight)))(h, weight.mT.contiguous(), bias, onto, floor, out)
        ctx.save_for_backward(h if ctx.needs_input_grad[1] else None, weight, out if relu else None)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        h, weight, out = (NO_ROWS if saved is None else saved for saved in ctx.saved_tensors)
        (outputs, inputs), needed, grad = weight.shape, ctx.needs_input_grad, grad.contiguous()
        tiled = inputs + -inputs % TILE
        by_h = grad.new_empty(len(grad), tiled) if needed[0] else NO_ROWS
        by_table = grad.new_zeros(inputs + 3, outputs) if needed[1] else NO_ROWS
        by_onto = torch.empty_like(grad) if needed[3] and len(out) else NO_ROWS
        by_bias, block = grad.new_zeros(outputs), grad.new_empty(BLOCK, outputs)
        weight = F.pad(weight, (0, tiled - inputs)) if needed[0] and tiled > inputs else weight.contiguous()
        _backward(min(TILE, outputs))(h, weight, grad, out, block, by_onto, by_table, by_bias, by_h)
        found = by_h[:, :inputs], by_table[:inputs].T, by_bias, by_onto if len(out) else grad, None
        return tuple(gradient if wanted else None for gradient, wanted in zip(found, needed, strict=True))
