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
from torch.utils.weak import WeakTensorKeyDictionary

from gnnguard_audit.models.builtin.graph import ATTENTION_SLOPE, Graph, Norm
from gnnguard_audit.models.builtin.matrix import SPARSE_SHARE, SPARSE_WIDTH, SparseMatrix
from gnnguard_audit.models.builtin.run import Noise
from gnnguard_audit.query import Query

SAFE_SCORE = 30  # its exponential, squared, is well within float32
_SPARSE_FEATURES = WeakTensorKeyDictionary()


class Field:
    """The receptive field of a query's items, with the nodes ordered by their distance from them.

    A layer then reads a prefix of the nodes and writes a shorter one. With few labels that is a small
    part of the work for the whole graph, and gives the same answers and gradients.
    """

    def __init__(self, query: Query, depth: int, whole: bool) -> None:
        self.query = query
        source, target = query.edge_index.numpy()
        ones = np.ones(len(source), dtype=np.float32)
        self.incoming = sparse.csr_array((ones, (target, source)), shape=(query.nodes, query.nodes))
        asked = np.full(query.units, whole)
        asked[query.items.numpy()] = True
        reached = asked if query.batch is None else asked[query.batch.numpy()]
        self.items = torch.from_numpy(asked.cumsum() - 1)[query.items]
        rings = [np.flatnonzero(reached)]
        for _ in range(depth):
            neighbours = np.zeros_like(reached)
            neighbours[self.incoming[rings[-1]].indices] = True
            rings.append(np.flatnonzero(neighbours & ~reached))
            reached = reached | neighbours
        self.order = np.concatenate(rings)
        # Layer i reads the first sizes[i] nodes and writes the first sizes[i + 1].
        self.sizes = np.cumsum([len(ring) for ring in rings])[::-1].tolist()
        if query.batch is not None:
            self.batch = (asked.cumsum() - 1)[query.batch.numpy()[self.order]]
        self._operators: dict[str, Any] = {}

    def features(self) -> Any:
        x = self.query.x
        if x not in _SPARSE_FEATURES:
            _SPARSE_FEATURES[x] = _compressed(x)
        compressed = _SPARSE_FEATURES[x]
        return x[self.order].float() if compressed is None else compressed[self.order]

    def operator(self, norm: str, layer: int) -> Any:
        if norm not in self._operators:
            self._operators[norm] = _normalised(self.incoming, norm)[self.order][
                :, self.order
            ].sorted_indices()
        return self._operators[norm][: self.sizes[layer + 1]]

    def members(self) -> Any:
        """[graphs, nodes], holding one over each graph's size."""
        sizes = np.bincount(self.batch)
        return sparse.csr_array((1 / sizes[self.batch], np.arange(len(self.batch)), np.r_[0, sizes.cumsum()]))


def _compressed(x: Tensor) -> Any:
    present = x.numpy() != 0
    if x.shape[1] < SPARSE_WIDTH or np.count_nonzero(present) > SPARSE_SHARE * x.numel():
        return None
    flat = np.flatnonzero(present)
    offsets = np.searchsorted(flat, np.arange(len(x) + 1) * x.shape[1])
    return sparse.csr_array((x.numpy().ravel()[flat], flat % x.shape[1], offsets), shape=x.shape)


def _normalised(incoming: Any, norm: str) -> Any:
    if norm in ("gcn", "loops"):
        incoming = (incoming + sparse.diags_array(1 - incoming.diagonal())).tocsr()
    if norm in ("sum", "loops"):
        return incoming
    degree = np.maximum(incoming.sum(1), 1)
    rows = np.repeat(degree, np.diff(incoming.indptr))
    values = incoming.data / (rows if norm == "mean" else np.sqrt(rows * degree[incoming.indices]))
    return sparse.csr_array((values, incoming.indices, incoming.indptr), shape=incoming.shape)


class SparseGraph(Graph):
    """One query for a single model, or a sequence of them for a stack: each padded to the largest.

    With `whole`, every node is computed, so that `items` may be replaced between passes.
    """

    def __init__(
        self, queries: Query | Sequence[Query], depth: int, device: torch.device, whole: bool = False
    ) -> None:
        self.stacked, self.device = not isinstance(queries, Query), device
        self.fields = [Field(q, depth, whole) for q in ([queries] if isinstance(queries, Query) else queries)]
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
        rows = self.sizes[layer + 1]
        if rows == self.sizes[layer]:
            return h
        return self._keep("roots", lambda: h.head(rows)) if isinstance(h, SparseMatrix) else h[..., :rows, :]

    def aggregate(self, h: Tensor, norm: Norm, layer: int) -> Tensor:
        if h is self.x:  # constant, so it is aggregated once for all epochs
            return self._keep(("input", norm), lambda: self._operator(norm, layer) @ h)
        return self._operator(norm, layer) @ h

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
            masks = noise.draw(max(block.nnz for block in matrix.blocks), weights.device)
            weights = weights * torch.cat([m[: b.nnz] for m, b in zip(masks, matrix.blocks, strict=True)])
        return matrix.times(h.flatten(-3, -2), weights).unflatten(-2, (-1, heads))

    def pool(self, h: Tensor) -> Tensor:
        return self._members @ h

    def spread(self, values: Tensor) -> Tensor:
        return _take(
            values, self._keep("batch", lambda: self._stack([torch.tensor(f.batch) for f in self.fields]))
        )

    def padded(self, h: Tensor) -> Tensor:
        return (self._slots @ h).unflatten(-2, (self._members.shape[0], -1))

    def pool_clusters(self, shares: Tensor, h: Tensor) -> Tensor:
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
        """With heads, each entry is repeated on a diagonal, so that every head has its own rows."""
        shape = (self.sizes[layer + 1] * heads, self.sizes[layer] * heads)

        def build() -> SparseMatrix:
            blocks = [field.operator(norm, layer) for field in self.fields]
            if heads > 1:
                blocks = [sparse.kron(block, sparse.eye_array(heads), format="csr") for block in blocks]
            return SparseMatrix(blocks, shape, self.device)

        return self._keep((norm, heads, *(tuple(f.sizes[layer : layer + 2]) for f in self.fields)), build)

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
