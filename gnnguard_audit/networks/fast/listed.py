"""A dense adjacency whose edges are also listed, for one model at a time on the CPU.

An absent edge adds nothing to an answer, or to the gradient of an attribute. So the compiled loops compute
those over the listed edges, and only the gradient of the adjacency itself is dense.
"""

from functools import cached_property
from typing import Any

import torch
from scipy import sparse
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from gnnguard_audit.networks.fast.compiled import pairs
from gnnguard_audit.networks.fast.compiled.attention import Attention
from gnnguard_audit.networks.fast.compiled.kernel import repays, takes
from gnnguard_audit.networks.fast.dense import DenseGraph
from gnnguard_audit.networks.fast.graph import Norm
from gnnguard_audit.networks.fast.matrix import SparseMatrix


class ListedGraph(DenseGraph):
    def compiles(self, values: Tensor) -> bool:
        return takes(values)

    def aggregate(self, h: Tensor, norm: Norm, layer: int) -> Tensor:
        def product() -> Tensor:
            operator = self.operators[norm]
            return _Aggregation.apply(h, operator, self.keep(norm, lambda: _listed(operator)))

        if h is not self.x:
            return product()
        # All the models share this product, so the first one's checkpoint must not drop what it saves.
        with saved_tensors_hooks(Tensor.detach, lambda saved: saved):
            return self.keep(("input", norm), product)

    def attended(
        self, h: Tensor, vectors: Tensor, bias: Tensor, slope: float, relu: bool, layer: int
    ) -> Tensor:
        matrix = self.keep("loops", lambda: _listed(self.looped))
        return Attention.apply(h, vectors, bias, matrix.layout, matrix.values, slope, relu, self.looped)

    def pool(self, h: Tensor) -> Tensor:
        return self._members @ h

    def histogram(self, h: Tensor, bins: int) -> Tensor:
        if not self.compiles(h):
            return super().histogram(h, bins)
        return pairs.histogram(
            h.index_select(0, self._members.columns), self._members.offsets, self.items, bins
        )

    @cached_property
    def _members(self) -> SparseMatrix:
        return _listed(self.share.mT)


def graph_type(x: Tensor) -> type[DenseGraph]:
    """The faster one for these attributes. On few nodes, it is faster to run many models as one."""
    return ListedGraph if repays(x, len(x)) else DenseGraph


def _listed(blocks: Tensor) -> SparseMatrix:
    """[graphs, rows, columns] as one matrix, with each graph's block on its diagonal."""
    graphs, rows, columns = blocks.shape
    flat, shape = sparse.csr_array(blocks.detach().flatten(0, 1).numpy()), (graphs * rows, graphs * columns)
    places = flat.indices + flat.tocoo().row // rows * columns
    return SparseMatrix([sparse.csr_array((flat.data, places, flat.indptr), shape)], shape, blocks.device)


class _Aggregation(torch.autograd.Function):
    """Each graph's `operator` times its rows of `h`. `matrix` lists the operator's entries."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, operator: Tensor, matrix: SparseMatrix) -> Tensor:
        ctx.matrix, ctx.shape = matrix, operator.shape[:2]
        ctx.save_for_backward(h if ctx.needs_input_grad[1] else None)
        return matrix @ h

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        [h] = ctx.saved_tensors
        by_h = ctx.matrix.transpose_times(grad) if ctx.needs_input_grad[0] else None
        return by_h, None if h is None else grad.unflatten(0, ctx.shape) @ h.unflatten(0, ctx.shape).mT, None
