"""A sparse matrix for each model of a stack, multiplied in one kernel call."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from gnnguard_audit.networks.fast.compiled import products
from gnnguard_audit.networks.fast.compiled.products import Rows
from gnnguard_audit.networks.fast.recording import afresh

# Features with fewer non-zeros than this are multiplied faster as a sparse matrix.
SPARSE_SHARE, SPARSE_WIDTH = 0.15, 64
LANES = 8


class SparseMatrix:
    """CSR blocks on a diagonal, each padded to `shape`.

    The product is a compiled loop or else `embedding_bag`, which is more than twice as fast on the CPU as
    torch's own CSR product. The transpose is kept for the backward pass.
    """

    def __init__(self, blocks: Sequence[Any], shape: tuple[int, int], device: torch.device) -> None:
        self.blocks, self.shape, self.device = blocks, shape, device
        rows, columns = shape
        self.size = (len(blocks) * rows, len(blocks) * columns)
        lengths = np.zeros((len(blocks), rows), dtype=np.int64)
        for length, block in zip(lengths, blocks, strict=True):
            length[: block.shape[0]] = np.diff(block.indptr)
        self._offsets = np.concatenate([[0], lengths.cumsum()])
        self._columns = np.concatenate(
            [b.indices.astype(np.int64) + i * columns for i, b in enumerate(blocks)]
        )
        self.offsets, self.columns = self._tensor(self._offsets), self._tensor(self._columns)
        self.layout = Rows(self.offsets, self.columns)
        self.values = self._tensor(np.concatenate([block.data for block in blocks]).astype(np.float32))

    def __matmul__(self, dense: Tensor) -> Tensor:
        if dense.shape[-2] != self.shape[1]:
            raise RuntimeError(f"a matrix of {self.shape[1]} columns cannot multiply {dense.shape[-2]} rows")
        return self.times(dense, self.values)

    def times(self, dense: Tensor, values: Tensor) -> Tensor:
        """[..., rows, width], with these `values` in place of the stored ones. Both have gradients."""
        return _Product.apply(dense, values, self)

    def transpose_times(self, dense: Tensor) -> Tensor:
        """With no gradient."""
        flipped, stored, _ = self.transposed
        return bag(dense, flipped, stored)

    def head(self, rows: int) -> SparseMatrix:
        return SparseMatrix([block[:rows] for block in self.blocks], (rows, self.shape[1]), self.device)

    @cached_property
    def rows(self) -> Tensor:
        """The row of each entry."""
        return self._tensor(np.repeat(np.arange(self.size[0]), np.diff(self._offsets)))

    @cached_property
    def transposed(self) -> tuple[Rows, Tensor, Tensor]:
        """The transpose's layout and values, and the entry that each value comes from."""
        entries = np.arange(len(self._columns))
        flipped = sparse.csr_array((entries, self._columns, self._offsets), shape=self.size).tocsc()
        offsets, columns, order = (
            self._tensor(a.astype(np.int64)) for a in (flipped.indptr, flipped.indices, flipped.data)
        )
        return Rows(offsets, columns), self.values[order], order

    @cached_property
    def pattern(self) -> Tensor:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # CSR tensors are "in beta"
            return torch.sparse_csr_tensor(self.offsets, self.columns, self.values, self.size)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)


def bag(dense: Tensor, rows: Rows, values: Tensor) -> Tensor:
    # Detached, because a table that requires a gradient selects a slower kernel.
    table = dense.detach().flatten(0, -2).contiguous()
    if rows.suit(table):
        product = products.product(rows, values, table)
    else:
        product = torch.embedding_bag(
            table, rows.columns, rows.offsets, False, 0, False, values.detach(), True
        )[0]
    return product if dense.dim() == 2 else product.unflatten(0, (len(dense), -1))


def _in_lanes(table: Tensor) -> Tensor:
    """With zero columns up to a whole vector register: the sampled product is slow on a part of one."""
    return F.pad(table, (0, spare)) if (spare := -table.shape[1] % LANES) else table.contiguous()


def _sampled(matrix: SparseMatrix, left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T`, at the matrix's entries."""
    if matrix.layout.suit(right):
        return products.sampled(matrix.layout, left, right)
    pattern, left, right = matrix.pattern, _in_lanes(left), _in_lanes(right)
    return afresh(lambda: torch.sparse.sampled_addmm(pattern, left, right.T, beta=0).values())


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: Tensor, values: Tensor, matrix: SparseMatrix) -> Tensor:
        ctx.matrix, ctx.weighted = matrix, values is not matrix.values
        if ctx.weighted:
            ctx.save_for_backward(dense, values)
        return bag(dense, matrix.layout, values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, None]:
        if not ctx.weighted:
            return ctx.matrix.transpose_times(grad), None, None
        (dense, values), (flipped, _, order) = ctx.saved_tensors, ctx.matrix.transposed
        sampled = _sampled(ctx.matrix, grad.detach().flatten(0, -2), dense.detach().flatten(0, -2))
        return bag(grad, flipped, values.index_select(0, order)), sampled, None
