"""Wide features that all the models of a stack read, and that are mostly zero or change little."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from gnnguard_audit.models.builtin.matrix import SPARSE_SHARE, bag


class SharedFeatures:
    """`x` is [nodes, features], and its zeros have a gradient too. A product that was made for the features
    `before` is brought up to date from the entries that differ, where those are few."""

    def __init__(self, x: Tensor, before: "SharedFeatures | None") -> None:
        self.x, self.values = x, x.detach().clone()
        self.tables: Any = before.tables if before else WeakTensorKeyDictionary()
        self.products, self.earlier = WeakTensorKeyDictionary(), WeakTensorKeyDictionary()
        self.entries: dict[Tensor, Any] = {}
        if before and before.values.shape == x.shape:
            self.change = self.values - before.values
            if 2 * self.change.count_nonzero() < self.values.count_nonzero():
                self.earlier = before.products

    def times(self, stack: Tensor) -> Tensor:
        """[models, nodes, outputs], from fixed [models, outputs, features] weights."""
        if stack in self.earlier:
            self.products[stack] = self._times(self.change, stack).add_(self.earlier.pop(stack))
        elif stack not in self.products:
            self.products[stack] = self._times(self.values, stack)
        return _ByModel.apply(self.x, stack, self.products[stack])

    def _times(self, x: Tensor, stack: Tensor) -> Tensor:
        if x not in self.entries:
            self.entries[x] = _compressed(x) if x.count_nonzero() < SPARSE_SHARE * x.numel() else None
        if self.entries[x] is None:
            return x @ stack.flatten(0, 1).T
        if stack not in self.tables:
            self.tables[stack] = stack.flatten(0, 1).T.contiguous()
        return bag(self.tables[stack], *self.entries[x])


def _compressed(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    rows, columns = x.nonzero().T.contiguous()
    return torch.searchsorted(rows, torch.arange(len(x) + 1)), columns, x[rows, columns]


class _ByModel(torch.autograd.Function):
    """Gives a finished [nodes, models * outputs] product its gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, stack: Tensor, product: Tensor) -> Tensor:
        ctx.stack = stack
        return (
            product.unflatten(1, stack.shape[:2]).transpose(0, 1).clone(memory_format=torch.contiguous_format)
        )

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad.transpose(0, 1).flatten(1) @ ctx.stack.flatten(0, 1), None, None
