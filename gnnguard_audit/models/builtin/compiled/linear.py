"""A narrow linear layer with its bias and ReLU, in one pass over the rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnguard_audit.models.builtin.compiled.kernel import Loop, kernel, stacked
from gnnguard_audit.models.builtin.compiled.vectors import add_to, at_least, load, store, zeros

# Four rows of this many columns are summed at once, which fills the registers.
TILE = 16
BLOCK = 64  # rows that stay in the first cache
LARGEST = 64  # BLAS is as fast on a layer with more inputs or outputs
FEWEST_ROWS = 1000  # for one model on fewer, the call costs more than it saves
NOTHING, NO_ROWS = torch.empty(0, 0, 0).float(), torch.empty(0, 0).float()


def suits(h: Tensor, weight: Tensor) -> bool:
    outputs, inputs = weight.shape[-2:]
    worthwhile = weight.dim() == 3 or len(h) >= FEWEST_ROWS
    # Inputs of the wrong width are left to torch, which refuses them.
    return worthwhile and h.shape[-1] == inputs and max(inputs, outputs) <= LARGEST and _tiles(outputs)


def _tiles(width: int) -> bool:
    return width < TILE or width % TILE == 0


@kernel
def _forward(tile: int) -> Loop:
    def loop(h: Any, table: Any, bias: Any, onto: Any, floor: float, out: Any) -> None:
        models, rows, outputs = out.shape
        last = np.uint64(rows - 1)
        for model in range(models):
            own = np.uint64(model % len(h))  # one input may serve all
            for row in range(0, rows, 4):
                p, q = np.uint64(row), min(np.uint64(row + 1), last)
                r, s = min(np.uint64(row + 2), last), min(np.uint64(row + 3), last)
                for column in range(0, outputs, tile):
                    a = b = c = d = load(bias, (model, 0, column), tile) if len(bias) else zeros(tile)
                    if len(onto):
                        a, b = (
                            a + load(onto, (model, p, column), tile),
                            b + load(onto, (model, q, column), tile),
                        )
                        c, d = (
                            c + load(onto, (model, r, column), tile),
                            d + load(onto, (model, s, column), tile),
                        )
                    for k in range(h.shape[2]):
                        w = load(table, (model, k, column), tile)
                        a, b = a + w * h[own, p, k], b + w * h[own, q, k]
                        c, d = c + w * h[own, r, k], d + w * h[own, s, k]
                    store(out, (model, p, column), at_least(a, floor))
                    store(out, (model, q, column), at_least(b, floor))
                    store(out, (model, r, column), at_least(c, floor))
                    store(out, (model, s, column), at_least(d, floor))

    return loop


@kernel
def _backward(tile: int) -> Loop:
    """For one model. Where there is an `out`, `passed` becomes the gradient that its ReLU lets through."""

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
    out = h.new_empty(*table.shape[:-2], h.shape[-2], table.shape[-1])
    bias = NOTHING if bias is None else bias.view(-1, 1, table.shape[-1])
    onto, floor = NOTHING if onto is None else stacked(onto), 0.0 if relu else -np.inf
    _forward(min(TILE, table.shape[-1]))(stacked(h), stacked(table), stacked(bias), onto, floor, stacked(out))
    return out


class Linear(torch.autograd.Function):
    """`onto + h @ weight.mT + bias`, and perhaps its ReLU. A stack of weights gets no gradient."""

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
        (outputs, inputs), needed = weight.shape[-2:], ctx.needs_input_grad
        by_h = by_weight = by_bias = None
        if needed[1] or needed[2]:
            grad = grad.contiguous()
            passed = grad if out is None else torch.empty_like(grad)
            by_table, by_bias = grad.new_zeros(inputs + 3, outputs), grad.new_zeros(outputs)
            rectified = NO_ROWS if out is None else out
            _backward(min(TILE, outputs))(h.contiguous(), grad, rectified, passed, by_table, by_bias)
            by_weight = by_table[:inputs].T
        else:
            passed = grad if out is None else torch.ops.aten.threshold_backward(grad, out, 0)
        if needed[0] and h.dim() < weight.dim():
            by_h = torch.addbmm(h, passed, weight, beta=0)
        elif needed[0]:
            by_h = _apply(passed, weight) if _tiles(inputs) else passed @ weight
        return by_h, by_weight, by_bias if needed[2] else None, passed if needed[3] else None, None
