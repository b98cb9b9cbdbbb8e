"""Functions of each item's two units, with no copy of a unit's values for each of its items."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnguard_audit.networks.fast.compiled.kernel import Loop, kernel
from gnnguard_audit.networks.fast.compiled.vectors import add_to, load, store, total, zeros

BLOCK = 16  # nodes that are compared with another node at once


@kernel
def _dots(slices: int, width: int) -> Loop:
    def loop(items: Any, left: Any, right: Any, out: Any) -> None:
        for item in range(len(items)):
            first, second = items[item, 0], load(right, (items[item, 1],), width)
            for part in range(slices):
                out[item, part] = total(load(left, (first, part), width) * second)

    return loop


@kernel
def _dots_backward(slices: int, width: int) -> Loop:
    def loop(items: Any, left: Any, right: Any, grad: Any, by_left: Any, by_right: Any) -> None:
        for item in range(len(items)):
            first, second = items[item, 0], items[item, 1]
            value, by_value = load(right, (second,), width), zeros(width)
            for part in range(slices):
                add_to(by_left, (first, part), value * grad[item, part])
                by_value += load(left, (first, part), width) * grad[item, part]
            add_to(by_right, (second,), by_value)

    return loop


class Dots(torch.autograd.Function):
    """[items, slices]: an item's first row of [rows, slices, width], times its second of
    [rows, width]."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, items: Tensor) -> Tensor:
        left, right, items = left.contiguous(), right.contiguous(), items.contiguous()
        out = left.new_empty(len(items), left.shape[-2])
        _dots(*left.shape[-2:])(items, left, right, out)
        ctx.save_for_backward(left, right, items)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        left, right, items = ctx.saved_tensors
        by_left, by_right = torch.zeros_like(left), torch.zeros_like(right)
        _dots_backward(*left.shape[-2:])(items, left, right, grad.contiguous(), by_left, by_right)
        return by_left, by_right, None


@kernel
def _contrast(width: int) -> Loop:
    def loop(items: Any, values: Any, out: Any) -> None:
        for item in range(len(items)):
            a, b = (
                load(values, (items[item, 0],), width),
                load(values, (items[item, 1],), width),
            )
            store(out, (item, 0), (a - b) * ((a > b) - (b > a)))
            store(out, (item, width), a * b)

    return loop


@kernel
def _contrast_backward(width: int) -> Loop:
    def loop(items: Any, values: Any, grad: Any, by_values: Any) -> None:
        for item in range(len(items)):
            first, second = (items[item, 0],), (items[item, 1],)
            a, b = load(values, first, width), load(values, second, width)
            apart = load(grad, (item, 0), width) * ((a > b) - (b > a))
            together = load(grad, (item, width), width)
            add_to(by_values, first, together * b + apart)
            add_to(by_values, second, together * a - apart)

    return loop


class Contrast(torch.autograd.Function):
    """[items, 2 * width]: the absolute difference of an item's two rows, and their product."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, items: Tensor) -> Tensor:
        values, items = values.contiguous(), items.contiguous()
        out = values.new_empty(len(items), 2 * values.shape[-1])
        _contrast(values.shape[-1])(items, values, out)
        ctx.save_for_backward(values, items)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        values, items = ctx.saved_tensors
        by_values = torch.zeros_like(values)
        _contrast_backward(values.shape[-1])(items, values, grad.contiguous(), by_values)
        return by_values, None


@kernel
def _count_below(width: int, bins: int) -> Loop:
    def loop(items: Any, starts: Any, nodes: Any, columns: Any, edges: Any, scratch: Any, out: Any) -> None:
        limits = load(edges, (0,), bins)
        for place in range(np.uint64(len(nodes))):
            for k in range(width):
                columns[k, place] = nodes[place, k]
        for item in range(len(items)):
            low, high, below = starts[items[item, 0]], starts[items[item, 0] + 1], zeros(bins)
            start, stop = starts[items[item, 1]], starts[items[item, 1] + 1]
            for block in range(start, stop, BLOCK):
                # Three nodes share each load, and their sums do not wait for each other.
                for node in range(low, high, 3):
                    second, third = min(node + 1, high - 1), min(node + 2, high - 1)
                    a, b, c = zeros(BLOCK), zeros(BLOCK), zeros(BLOCK)
                    for k in range(width):
                        others = load(columns, (k, block), BLOCK)
                        a += others * nodes[np.uint64(node), k]
                        b += others * nodes[np.uint64(second), k]
                        c += others * nodes[np.uint64(third), k]
                    store(scratch, (0,), a)
                    store(scratch, (1,), b)
                    store(scratch, (2,), c)
                    for row in range(min(3, high - node)):
                        for other in range(min(BLOCK, stop - block)):
                            below += limits > scratch[row, other]
            store(out, (item,), below)

    return loop


def histogram(nodes: Tensor, starts: Tensor, items: Tensor, bins: int) -> Tensor:
    """[items, bins] counts of the sigmoid products of two graphs' nodes. Graph g's nodes are the rows
    of [nodes, width] from `starts[g]` to before `starts[g + 1]`."""
    below = nodes.new_empty(len(items), bins)
    columns = nodes.new_zeros(nodes.shape[1], len(nodes) + BLOCK)  # for the transpose
    edges = (torch.arange(1, bins + 1) / bins).logit()
    _count_below(nodes.shape[-1], bins)(
        items.contiguous(),
        starts,
        nodes.contiguous(),
        columns,
        edges,
        nodes.new_empty(3, BLOCK),
        below,
    )
    return below @ (torch.eye(bins) - torch.ones(bins - 1).diag(1))
