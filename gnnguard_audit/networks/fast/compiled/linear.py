"""A narrow linear layer with its bias and ReLU, in one pass over the rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnguard_audit.networks.fast.compiled.kernel import Loop, kernel
from gnnguard_audit.networks.fast.compiled.vectors import add_to, at_least, load, store, zeros

# Four rows of this many columns are summed at once, which fills the registers.
TILE = 16
BLOCK = 64  # rows that stay in the first cache
LARGEST = 64  # BLAS is as fast on a layer with more inputs or outputs
FEWEST_ROWS = 1000  # on fewer, the call costs more than it saves
NO_BIAS, NO_ROWS = torch.empty(0).float(), torch.empty(0, 0).float()


def suits(h: Tensor, weight: Tensor) -> bool:
    outputs, inputs = weight.shape
    # Inputs of the wrong width are left to torch, which refuses them.
    return (
        len(h) >= FEWEST_ROWS and h.shape[1] == inputs and max(inputs, outputs) <= LARGEST and _tiles(outputs)
    )


def _tiles(width: int) -> bool:
    return width < TILE or width % TILE == 0


@kernel
def _forward(tile: int) -> Loop:
    def loop(h: Any, table: Any, bias: Any, onto: Any, floor: float, out: Any) -> None:
        rows, outputs = out.shape
        last = np.uint64(rows - 1)
        for row in range(0, rows, 4):
            p, q = np.uint64(row), min(np.uint64(row + 1), last)
            r, s = min(np.uint64(row + 2), last), min(np.uint64(row + 3), last)
            for column in range(0, outputs, tile):
                a = b = c = d = load(bias, (column,), tile) if len(bias) else zeros(tile)
                if len(onto):
                    a, b = (
                        a + load(onto, (p, column), tile),
                        b + load(onto, (q, column), tile),
                    )
                    c, d = (
                        c + load(onto, (r, column), tile),
                        d + load(onto, (s, column), tile),
                    )
                for k in range(h.shape[1]):
                    w = load(table, (k, column), tile)
                    a, b = a + w * h[p, k], b + w * h[q, k]
                    c, d = c + w * h[r, k], d + w * h[s, k]
                store(out, (p, column), at_least(a, floor))
                store(out, (q, column), at_least(b, floor))
                store(out, (r, column), at_least(c, floor))
                store(out, (s, column), at_least(d, floor))

    return loop


@kernel
def _backward(tile: int) -> Loop:
    """Where there is an `out`, `passed` becomes the gradient that its ReLU lets through."""

    def loop(h: Any, grad: Any, out: Any, passed: Any, by_table: Any, by_bias: Any) -> None:
        rows, outputs = grad.shape
        inputs, last = h.shape[1], np.uint64(h.shape[1] - 1)
        for start in range(0, rows, BLOCK):
            stop = min(start + BLOCK, rows)
            for column in range(0, outputs, tile):
                summed = zeros(tile)
                for row in range(start, stop):
                    g = load(grad, (row, column), tile)
                    if len(out):
                        g = g * (load(out, (row, column), tile) > 0)
                        store(passed, (row, column), g)
                    summed += g
                add_to(by_bias, (column,), summed)
                for k in range(0, inputs, 4):
                    p, q = np.uint64(k), min(np.uint64(k + 1), last)
                    r, s = min(np.uint64(k + 2), last), min(np.uint64(k + 3), last)
                    a = b = c = d = zeros(tile)
                    for place in range(np.uint64(start), np.uint64(stop)):
                        g = load(passed, (place, column), tile)
                        a, b = a + g * h[place, p], b + g * h[place, q]
                        c, d = c + g * h[place, r], d + g * h[place, s]
                    add_to(by_table, (k, column), a)
                    add_to(by_table, (k + 1, column), b)
                    add_to(by_table, (k + 2, column), c)
                    add_to(by_table, (k + 3, column), d)

    return loop


def _apply(
    h: Tensor, table: Tensor, bias: Tensor | None = None, onto: Tensor | None = None, relu: bool = False
) -> Tensor:
    out = h.new_empty(len(h), table.shape[1])
    bias, onto = NO_BIAS if bias is None else bias, NO_ROWS if onto is None else onto.contiguous()
    floor = 0.0 if relu else -np.inf
    _forward(min(TILE, table.shape[1]))(h.contiguous(), table.contiguous(), bias, onto, floor, out)
    return out


class Linear(torch.autograd.Function):
    """`onto + h @ weight.mT + bias`, and perhaps its ReLU."""

    @staticmethod
    def forward(
        ctx: Any, h: Tensor, weight: Tensor, bias: Tensor | None, onto: Tensor | None, relu: bool
    ) -> Tensor:
        out = _apply(h, weight.mT, bias, onto, relu)
        ctx.save_for_backward(h, weight, out if relu else None)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        h, weight, out = ctx.saved_tensors
        (outputs, inputs), needed, grad = weight.shape, ctx.needs_input_grad, grad.contiguous()
        passed = grad if out is None else torch.empty_like(grad)
        by_table, by_bias = grad.new_zeros(inputs + 3, outputs), grad.new_zeros(outputs)
        rectified = NO_ROWS if out is None else out
        _backward(min(TILE, outputs))(h.contiguous(), grad, rectified, passed, by_table, by_bias)
        by_h = None if not needed[0] else _apply(passed, weight) if _tiles(inputs) else passed @ weight
        return by_h, by_table[:inputs].T, by_bias if needed[2] else None, passed if needed[3] else None, None
