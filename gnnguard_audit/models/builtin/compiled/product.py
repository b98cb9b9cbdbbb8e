"""One sparse matrix times each model's values."""

from typing import Any

import torch
from torch import Tensor

from gnnguard_audit.models.builtin.compiled.kernel import Loop, kernel, stacked
from gnnguard_audit.models.builtin.compiled.vectors import load, store, zeros
from gnnguard_audit.models.builtin.matrix import Compact, SparseMatrix


@kernel
def _product(width: int) -> Loop:
    def loop(order: Any, offsets: Any, columns: Any, values: Any, h: Any, out: Any) -> None:
        for model in range(len(h)):
            for row in order:
                summed = zeros(width)
                for entry in range(offsets[row], offsets[row + 1]):
                    summed += load(h, (model, columns[entry]), width) * values[entry]
                store(out, (model, row), summed)

    return loop


def _times(matrix: Compact, h: Tensor) -> Tensor:
    out = h.new_empty(*h.shape[:-2], len(matrix[0]), h.shape[-1])
    _product(h.shape[-1])(*matrix, stacked(h), stacked(out))
    return out


class Product(torch.autograd.Function):
    """[..., rows, width] from [..., columns, width]."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, matrix: SparseMatrix) -> Tensor:
        if h.shape[-2] != matrix.shape[1]:
            raise RuntimeError(f"a matrix of {matrix.shape[1]} columns cannot multiply {h.shape[-2]} rows")
        ctx.matrix = matrix
        return _times(matrix.compact, h)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _times(ctx.matrix.compact_transposed, grad), None
