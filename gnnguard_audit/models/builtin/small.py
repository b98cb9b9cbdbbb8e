"""Small graphs on the CPU: sparse products for the values, and dense ones only for the edges' gradient."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gnnguard_audit.models.builtin.compiled.attention import Attention
from gnnguard_audit.models.builtin.compiled.product import Product
from gnnguard_audit.models.builtin.dense import DenseGraph
from gnnguard_audit.models.builtin.graph import Norm
from gnnguard_audit.models.builtin.matrix import SparseMatrix
from gnnguard_audit.models.builtin.run import Noise


class SmallGraphs(DenseGraph):
    """As a `DenseGraph`, but only the edges of the `moving` graphs are sure to get a gradient."""

    compiled = True

    def __init__(
        self,
        x: Tensor,
        adjacency: Tensor,
        present: Tensor,
        items: Tensor,
        moving: slice,
        weight: float | None = None,
    ) -> None:
        super().__init__(x, adjacency, present, items, weight)
        self.moving, self._matrices = moving, dict[str, SparseMatrix]()
        self.part = (
            DenseGraph(x, adjacency[moving], present[moving], items, weight)
            if adjacency.requires_grad
            else None
        )

    def aggregate(self, h: Tensor, norm: Norm, layer: int) -> Tensor:
        if not self.compiles(h):
            return super().aggregate(h, norm, layer)
        out = Product.apply(h, self._matrix(norm))
        if self.part is None:
            return out

        def by_edge(grad: Tensor, h: Tensor) -> Tensor:
            return torch.einsum("...gvw,...guw->gvu", self._moving(grad), self._moving(h))

        return _EdgeGradient.apply(out, h, self.part.operators[norm], by_edge)

    def attention(self, h: Tensor, vectors: Tensor, layer: int, noise: Noise | None) -> Tensor:
        if not self.compiles(h):
            return super().attention(h, vectors, layer, noise)
        out = Attention.apply(h, vectors, self._matrix("own").compact, self._nodes, None)
        if (part := self.part) is None:
            return out

        @torch.enable_grad()
        def by_edge(grad: Tensor, h: Tensor) -> Tensor:
            again = part.attention(self._moving(h.detach()).flatten(-3, -2), vectors, layer, None)
            return torch.autograd.grad(again, part.looped, self._moving(grad).flatten(-3, -2))[0]

        return _EdgeGradient.apply(out, h, part.looped, by_edge)

    def pool(self, h: Tensor) -> Tensor:
        return Product.apply(h, self._matrix("members")) if self.compiles(h) else super().pool(h)

    @cached_property
    def spans(self) -> Tensor:
        starts = torch.arange(self.shape[0]) * self.shape[1]
        return torch.stack([starts, starts + self.present.sum((1, 2)).long()], 1)

    @cached_property
    def _nodes(self) -> Tensor:
        return torch.arange(self.shape.numel()).to(torch.uint32)

    def _moving(self, h: Tensor) -> Tensor:
        return self._by_graph(h)[..., self.moving, :, :]

    def _matrix(self, name: str) -> SparseMatrix:
        """The graphs' dense blocks on one diagonal."""
        if name not in self._matrices:
            blocks = (self.share.mT if name == "members" else self.operators[name]).detach().numpy()
            (graphs, height, width), (graph, row, column) = blocks.shape, np.nonzero(blocks)
            entries = blocks[graph, row, column], (graph * height + row, graph * width + column)
            shape = (graphs * height, graphs * width)
            self._matrices[name] = SparseMatrix([sparse.csr_array(entries, shape)], shape, self.share.device)
        return self._matrices[name]


class _EdgeGradient(torch.autograd.Function):
    """Leaves `out` as it is, and gives `edges` the gradient that `by_edge` makes of its own and of `h`."""

    @staticmethod
    def forward(ctx: Any, out: Tensor, h: Tensor, edges: Tensor, by_edge: Callable[..., Tensor]) -> Tensor:
        ctx.by_edge = by_edge
        ctx.save_for_backward(h)
        ctx.mark_dirty(out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor, None]:
        return grad, None, ctx.by_edge(grad, *ctx.saved_tensors), None
