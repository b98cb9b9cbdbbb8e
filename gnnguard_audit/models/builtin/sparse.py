"""Queries as sparse matrices, cut down to the nodes that their answers depend on."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from gnnguard_audit.models.builtin.compiled.attention import ATTENTION_SLOPE, Attention
from gnnguard_audit.models.builtin.compiled.product import Product
from gnnguard_audit.models.builtin.field import Field, selection
from gnnguard_audit.models.builtin.graph import Graph, Norm
from gnnguard_audit.models.builtin.matrix import SparseMatrix
from gnnguard_audit.models.builtin.run import Noise
from gnnguard_audit.query import Query

SAFE_SCORE = 30  # its exponential, squared, is well within float32
# In one graph larger than this, neighbours miss the cache, and torch's product is faster: it fetches ahead.
CACHED_NODES = 5000


class SparseGraph(Graph):
    """One query for a single model, or a sequence of them for a stack: each padded to the largest.

    With `whole`, every node is computed, so that `items` may be replaced between passes. A single
    model without dropout may `merge` the nodes that its layers' norm cannot tell apart.
    """

    def __init__(
        self,
        queries: Query | Sequence[Query],
        depth: int,
        device: torch.device,
        whole: bool = False,
        merge: str | None = None,
    ) -> None:
        self.stacked, self.device = not isinstance(queries, Query), device
        self.fields = [Field(q, depth, whole) for q in ([queries] if isinstance(queries, Query) else queries)]
        self.compiled = device.type == "cpu" and not self.stacked
        if self.fields[0].weights is not None:
            self.convolution = "weighted"
        if merge and not self.stacked and self.fields[0].query.batch is not None:
            self.fields[0].merge(self.convolution if merge == "gcn" else merge)
        self.sizes = np.max([field.sizes for field in self.fields], 0).tolist()
        self.items = self._stack([field.items for field in self.fields])
        # Where the items are just the units that are computed, in order, there is nothing to pick.
        in_order = not whole and all(
            torch.equal(f.items[:, 0], torch.arange(len(f.items))) for f in self.fields
        )
        self._all = self.items if in_order and self.items.shape[-1] == 1 else None
        self._kept: dict[Any, Any] = {}
        features = [field.features() for field in self.fields]
        if all(sparse.issparse(x) for x in features):
            self.x = SparseMatrix(features, (self.sizes[0], features[0].shape[1]), device)
        else:
            self.x = self._stack(
                [torch.tensor(x.toarray()).float() if sparse.issparse(x) else x for x in features]
            )

    def roots(self, h: Any, layer: int) -> Any:
        rows, field = self.sizes[layer + 1], self.fields[0]
        if field.merged:
            shape = (rows, self.sizes[layer])
            own = self._keep(
                ("own", layer),
                lambda: SparseMatrix([selection(field.own(layer), shape[1])], shape, self.device),
            )
            return self._times("roots", own, h)
        if rows == self.sizes[layer]:
            return h
        return self._keep("roots", lambda: h.head(rows)) if isinstance(h, SparseMatrix) else h[..., :rows, :]

    def product(self, matrix: SparseMatrix, h: Tensor) -> Tensor:
        nearby = self.sizes[0] <= CACHED_NODES or self.fields[0].query.batch is not None
        return Product.apply(h, matrix) if nearby and self.compiles(h) else matrix @ h

    def by_node(self, h: Tensor) -> Tensor:
        return self.roots(h, len(self.sizes) - 3)

    def aggregate(self, h: Tensor, norm: Norm, layer: int) -> Tensor:
        return self._times(norm, self._operator(norm, layer), h)

    def attention(self, h: Tensor, vectors: Tensor, layer: int, noise: Noise | None) -> Tensor:
        if not self.compiles(h):
            return super().attention(h, vectors, layer, noise)
        matrix = self._operator("loops", layer)
        own = self._keep(
            ("rows", layer), lambda: torch.from_numpy(self.fields[0].own(layer).astype(np.uint32))
        )
        mask = None if noise is None else self._attention_mask(noise, layer, vectors.shape[-2])
        return Attention.apply(h, vectors, matrix.compact, own, mask)

    def attend(self, h: Tensor, source: Tensor, target: Tensor, layer: int, noise: Noise | None) -> Tensor:
        heads = h.shape[-2]
        matrix = self._operator("loops", layer, heads)
        source, target = source.flatten(), self.roots(target, layer).flatten()
        scores = source.index_select(0, matrix.columns) + target.index_select(0, matrix.rows)
        scores = F.leaky_relu(scores, ATTENTION_SLOPE)
        # Softmax is the same for any shift, and finding each row's peak is slow, so small scores get none.
        # A GPU would have to wait for the test.
        if source.is_cuda or source.detach().abs().max() + target.detach().abs().max() > SAFE_SCORE:
            peak = torch.zeros_like(target).scatter_reduce_(
                0, matrix.rows, scores.detach(), "amax", include_self=False
            )
            scores = scores - peak.index_select(0, matrix.rows)
        weights = scores.exp() * matrix.values
        # The clamp is for a stack's padding, whose rows are empty.
        total = torch.zeros_like(target).scatter_add(0, matrix.rows, weights).clamp(min=1e-10)
        weights = weights * total.reciprocal().index_select(0, matrix.rows)
        if noise is not None:
            weights = weights * self._attention_mask(noise, layer, heads)
        return matrix.times(h.flatten(-3, -2), weights).unflatten(-2, (-1, heads))

    def pool(self, h: Tensor) -> Tensor:
        return self._times("members", self._members, h)

    def spread(self, values: Tensor) -> Tensor:
        return _take(
            values, self._keep("batch", lambda: self._stack([torch.tensor(f.batch) for f in self.fields]))
        )

    def padded(self, h: Tensor) -> Tensor:
        return (self._slots @ h).unflatten(-2, (self._members.shape[0], -1))

    def pool_clusters(self, shares: Tensor, h: Tensor) -> Tensor:
        if self.compiles(h):
            return super().pool_clusters(shares, h)
        clusters = shares.shape[-1]
        graphs, nodes = self._members.shape
        matrix = self._keep(
            ("clusters", clusters),
            lambda: SparseMatrix(
                [block[np.repeat(np.arange(block.shape[0]), clusters)] for block in self._members.blocks],
                (graphs * clusters, nodes),
                self.device,
            ),
        )
        entries = self._keep(("shares", clusters), lambda: matrix.columns * clusters + matrix.rows % clusters)
        values = shares.flatten().index_select(0, entries) * matrix.values
        return matrix.times(h, values).unflatten(-2, (graphs, clusters))

    def pick(self, values: Tensor, side: int) -> Tensor:
        return values if self.items is self._all else _take(values, self.items[..., side])

    @cached_property
    def spans(self) -> Tensor:
        return self._members.offsets.unfold(0, 2, 1).contiguous()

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

    def _attention_mask(self, noise: Noise, layer: int, heads: int) -> Tensor:
        """For each row, head and entry. PyG drops each copy of a repeated edge on its own, so the one entry
        of such an edge gets the mean of its copies' masks."""
        matrix = self._operator("loops", layer)
        edges = self._keep(("edges", layer), lambda: [int(b.data.sum(dtype=float)) for b in matrix.blocks])
        masks = noise.draw(heads * max(edges), self.device)
        parts = [mask[: heads * count] for mask, count in zip(masks, edges, strict=True)]
        mask = torch.cat(parts) if self.stacked else parts[0]
        if sum(edges) == len(matrix.values):
            return mask
        copies = self._operator("loops", layer, heads).values
        entries = self._keep(("entries", layer), lambda: torch.repeat_interleave(copies.long()))
        return torch.zeros_like(copies).scatter_add(0, entries, mask) / copies

    def _operator(self, norm: str, layer: int, heads: int = 1) -> SparseMatrix:
        """With heads, each entry is repeated on a diagonal, so that every head has its own rows."""
        shape = (self.sizes[layer + 1] * heads, self.sizes[layer] * heads)

        def build() -> SparseMatrix:
            blocks = [field.operator(norm, layer) for field in self.fields]
            if heads > 1:
                blocks = [sparse.kron(block, sparse.eye_array(heads), format="csr") for block in blocks]
            return SparseMatrix(blocks, shape, self.device)

        # Layers of one size have one operator, unless each has its own rows.
        sizes = (
            layer
            if self.fields[0].merged
            else tuple((f.sizes[layer], f.sizes[layer + 1]) for f in self.fields)
        )
        return self._keep((norm, heads, sizes), build)

    def _times(self, name: str, matrix: SparseMatrix, h: Tensor) -> Tensor:
        """The features are constant, so a product with them is made once for all epochs."""
        if h is self.x:
            return self._keep(("input", name), lambda: matrix @ h)
        return self.product(matrix, h)

    def _keep(self, key: Any, build: Callable[[], Any]) -> Any:
        if key not in self._kept:
            self._kept[key] = build()
        return self._kept[key]

    def _stack(self, tensors: list[Tensor]) -> Tensor:
        return (pad_sequence(tensors, batch_first=True) if self.stacked else tensors[0]).to(self.device)


def _take(values: Tensor, index: Tensor) -> Tensor:
    """Rows of [..., rows, width] by [..., count]: each model's own."""
    if index.dim() == 1:
        return values.contiguous().index_select(0, index)
    index = index + torch.arange(len(index), device=index.device)[:, None] * values.shape[-2]
    return values.reshape(-1, values.shape[-1]).index_select(0, index.flatten()).view(*index.shape, -1)
