"""Queries as sparse matrices, cut down to the nodes that their answers depend on."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from gnnguard_audit.core.query import Query
from gnnguard_audit.networks.fast.compiled import pairs
from gnnguard_audit.networks.fast.compiled.attention import Attention
from gnnguard_audit.networks.fast.compiled.kernel import takes
from gnnguard_audit.networks.fast.graph import FastGraph, LoopedEdges, Norm
from gnnguard_audit.networks.fast.matrix import SparseMatrix
from gnnguard_audit.networks.fast.noise import WindowNoise
from gnnguard_audit.networks.fast.receptive_field import ReceptiveField
from gnnguard_audit.networks.fast.recording import afresh

SAFE_SCORE = 20  # the exponentials of scores within this of zero have a sum that float32 holds well


class SparseGraph(FastGraph):
    """One query for a single model, or a sequence of them for a stack: each padded to the largest.

    With `whole`, every node is computed, so that `items` may be replaced between passes.
    """

    def __init__(
        self, queries: Query | Sequence[Query], depth: int, device: torch.device, whole: bool = False
    ) -> None:
        self.stacked, self.device = not isinstance(queries, Query), device
        self.fields = [
            ReceptiveField(q, depth, whole) for q in ([queries] if isinstance(queries, Query) else queries)
        ]
        if self.fields[0].weights is not None:
            self.convolution = "weighted"
        self.sizes = np.max([field.sizes for field in self.fields], 0).tolist()
        self.nodes = self.sizes[0]
        self.items = self._stack([field.items for field in self.fields])
        # Where the items are just the units that are computed, in order, there is nothing to pick.
        in_order = not whole and all(
            torch.equal(f.items[:, 0], torch.arange(len(f.items))) for f in self.fields
        )
        self._all = self.items if in_order and self.items.shape[-1] == 1 else None
        features = [field.features() for field in self.fields]
        if all(sparse.issparse(x) for x in features):
            self.x = SparseMatrix(features, (self.sizes[0], features[0].shape[1]), device)
        else:
            self.x = self._stack(
                [torch.tensor(x.toarray()).float() if sparse.issparse(x) else x for x in features]
            )

    def compiles(self, values: Tensor) -> bool:
        return self.device.type == "cpu" and not self.stacked and takes(values)

    def roots(self, h: Any, layer: int) -> Any:
        if (rows := self.sizes[layer + 1]) == self.sizes[layer]:
            return h
        return self.keep("roots", lambda: h.head(rows)) if isinstance(h, SparseMatrix) else h[..., :rows, :]

    def aggregate(self, h: Tensor, norm: Norm, layer: int) -> Tensor:
        return self._times(norm, self._operator(norm, layer), h)

    def looped_edges(self, layer: int, heads: int) -> LoopedEdges:
        matrix = self._operator("loops", layer, heads)
        return self.keep(matrix, lambda: _SparseEdges(matrix, heads, self.stacked))

    def attended(
        self, h: Tensor, vectors: Tensor, bias: Tensor, slope: float, relu: bool, layer: int
    ) -> Tensor:
        matrix = self._operator("loops", layer)
        return Attention.apply(h, vectors, bias, matrix.layout, matrix.values, slope, relu, None)

    def pool(self, h: Tensor) -> Tensor:
        return self._times("members", self._members, h)

    def spread(self, values: Tensor) -> Tensor:
        return _take(
            values, self.keep("batch", lambda: self._stack([torch.tensor(f.batch) for f in self.fields]))
        )

    @property
    def has_empty_graphs(self) -> bool:
        return not all(np.diff(block.indptr).all() for block in self._members.blocks)

    def agreement(self, h: Tensor, values: Tensor) -> Tensor:
        if not self.compiles(h):
            return super().agreement(h, values)
        owners = self.keep("owners", lambda: torch.stack([self._members.columns, self._members.rows], 1))
        return pairs.Dots.apply(h.unsqueeze(1), values, owners)

    def padded(self, h: Tensor) -> Tensor:
        return (self._slots @ h).unflatten(-2, (self._members.shape[0], -1))

    def pool_clusters(self, shares: Tensor, h: Tensor) -> Tensor:
        clusters = shares.shape[-1]
        graphs, nodes = self._members.shape
        matrix = self.keep(
            ("clusters", clusters),
            lambda: SparseMatrix(
                [block[np.repeat(np.arange(block.shape[0]), clusters)] for block in self._members.blocks],
                (graphs * clusters, nodes),
                self.device,
            ),
        )
        entries = self.keep(("shares", clusters), lambda: matrix.columns * clusters + matrix.rows % clusters)
        values = shares.flatten().index_select(0, entries) * matrix.values
        return matrix.times(h, values).unflatten(-2, (graphs, clusters))

    def pick(self, values: Tensor, side: int) -> Tensor:
        return values if self.items is self._all else _take(values, self.items[..., side])

    def histogram(self, h: Tensor, bins: int) -> Tensor:
        if self.compiles(h):
            return pairs.histogram(h, self._members.offsets, self.items, bins)
        return super().histogram(h, bins)

    @cached_property
    def _members(self) -> SparseMatrix:
        blocks = [field.members() for field in self.fields]
        return SparseMatrix(blocks, (max(block.shape[0] for block in blocks), self.sizes[-1]), self.device)

    @cached_property
    def _slots(self) -> SparseMatrix:
        most = max(np.diff(block.indptr).max() for block in self._members.blocks)
        blocks = []
        for field, members in zip(self.fields, self._members.blocks, strict=True):
            nodes = np.arange(len(field.batch))
            slots = field.batch * most + nodes - members.indptr[field.batch]
            blocks.append(sparse.csr_array((np.ones(len(nodes)), (slots, nodes))))
        return SparseMatrix(blocks, (self._members.shape[0] * int(most), self.sizes[-1]), self.device)

    def _operator(self, norm: str, layer: int, heads: int = 1) -> SparseMatrix:
        shape = (self.sizes[layer + 1] * heads, self.sizes[layer] * heads)

        def build() -> SparseMatrix:
            blocks = [for_heads(field.operator(norm, layer), heads) for field in self.fields]
            return SparseMatrix(blocks, shape, self.device)

        # Layers of one size have one operator.
        sizes = tuple((field.sizes[layer], field.sizes[layer + 1]) for field in self.fields)
        return self.keep((norm, heads, sizes), build)

    def _times(self, name: str, matrix: SparseMatrix, h: Tensor) -> Tensor:
        """The features are constant, so a product with them is made once for all epochs."""
        if h is self.x:
            return self.keep(("input", name), lambda: matrix @ h)
        return matrix @ h

    def _stack(self, tensors: list[Tensor]) -> Tensor:
        return (pad_sequence(tensors, batch_first=True) if self.stacked else tensors[0]).to(self.device)


class _SparseEdges(LoopedEdges):
    """Edge values are [entries] of a matrix that has a row for each target and head."""

    def __init__(self, matrix: SparseMatrix, heads: int, stacked: bool) -> None:
        self.matrix, self.counts = matrix, matrix.values
        self.shape = (*[len(matrix.blocks)] * stacked, matrix.shape[0] // heads, heads)
        self.edges = [int(block.data.sum(dtype=float)) for block in matrix.blocks]

    def sum_of_ends(self, source: Tensor, target: Tensor) -> Tensor:
        matrix = self.matrix
        return source.flatten().index_select(0, matrix.columns) + target.flatten().index_select(
            0, matrix.rows
        )

    def shifted(self, scores: Tensor) -> Tensor:
        return scores - afresh(partial(self._peaks, scores.detach()))

    def _peaks(self, scores: Tensor) -> Tensor:
        # Finding them is slow, so small scores get no shift. A GPU would have to wait for the test.
        if not scores.is_cuda and scores.abs().max() <= SAFE_SCORE:
            return torch.zeros_like(scores)
        rows, peaks = self.matrix.rows, scores.new_zeros(self.matrix.size[0])
        return peaks.scatter_reduce_(0, rows, scores, "amax", include_self=False).index_select(0, rows)

    def total(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.matrix.size[0]).scatter_add(0, self.matrix.rows, values).view(self.shape)

    def aggregate(self, weights: Tensor, h: Tensor) -> Tensor:
        return self.matrix.times(h.flatten(-3, -2), weights).unflatten(-2, self.shape[-2:])

    def mask(self, noise: WindowNoise) -> Tensor:
        """PyG drops each copy of a repeated edge on its own, so its one entry gets the mean of their
        masks."""
        masks = noise.draw(max(self.edges), self.counts.device)
        mask = torch.cat([mask[:count] for mask, count in zip(masks, self.edges, strict=True)])
        if len(mask) == len(self.counts):
            return mask
        return torch.zeros_like(self.counts).scatter_add(0, self._entries, mask) / self.counts

    @cached_property
    def _entries(self) -> Tensor:
        return torch.repeat_interleave(self.counts.long())


def for_heads(operator: Any, heads: int) -> Any:
    """Each entry repeated on a diagonal, so that every head has its own rows."""
    return sparse.kron(operator, sparse.eye_array(heads), format="csr") if heads > 1 else operator


def _take(values: Tensor, index: Tensor) -> Tensor:
    """Rows of [..., rows, width] by [..., count]: each model's own."""
    if index.dim() == 1:
        return values.contiguous().index_select(0, index)
    index = index + torch.arange(len(index), device=index.device)[:, None] * values.shape[-2]
    return values.reshape(-1, values.shape[-1]).index_select(0, index.flatten()).view(*index.shape, -1)
