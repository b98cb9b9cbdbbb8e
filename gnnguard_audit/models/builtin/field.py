"""The part of a query that its answers depend on, and the rows that each layer computes for it."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from gnnguard_audit.models.builtin.graph import inverse_root
from gnnguard_audit.models.builtin.matrix import SPARSE_SHARE, SPARSE_WIDTH
from gnnguard_audit.query import Query, one_an_edge

_SPARSE_FEATURES = WeakTensorKeyDictionary()


class Field:
    """The receptive field of a query's items, with the nodes ordered by their distance from them.

    A layer then reads a prefix of the nodes and writes a shorter one. With few labels that is a small
    part of the work for the whole graph, and gives the same answers and gradients.
    """

    def __init__(self, query: Query, depth: int, whole: bool) -> None:
        self.query, self.weights = query, one_an_edge(query.edge_weight)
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
        # Layer i reads sizes[i] rows and writes sizes[i + 1]. The last two count the nodes that a head reads.
        self.sizes = np.cumsum([len(ring) for ring in rings])[::-1].tolist() + [len(rings[0])] * 2
        if query.batch is not None:
            self.batch = (asked.cumsum() - 1)[query.batch.numpy()[self.order]]
        self._operators: dict[str, Any] = {}
        # Where nodes share rows: for each of `sizes`, each node's row and one node of each row.
        self.merged: list[tuple[np.ndarray, np.ndarray]] = []

    def merge(self, norm: str) -> None:
        """Give one row to the nodes that no layer so far can tell apart, if there are many.

        This is colour refinement: two nodes stay alike while `norm` gives them the same weights on nodes that
        were alike. In small graphs with a few kinds of node, such as molecules, most do.
        The query must be a batch of graphs.
        """
        x = self.query.x[self.order].float().contiguous().numpy()
        found = [_distinct(x.view(f"V{x[0].nbytes}")[:, 0])]
        if 2 * len(found[0][1]) > len(x):
            return
        whole, rng = self._whole(norm), np.random.default_rng(0)

        def codes(numbers: np.ndarray) -> np.ndarray:
            return rng.integers(2**64, size=numbers.max(initial=0) + 1, dtype=np.uint64)[numbers]

        coded = sparse.csr_array((codes(_distinct(whole.data)[0]), whole.indices, whole.indptr), whole.shape)
        for _ in self.sizes[3:]:
            found.append(_distinct(coded @ codes(found[-1][0]) + codes(found[-1][0])))
        self.merged = [*found, *[(np.arange(len(x)),) * 2] * 2]
        self.sizes = [len(nodes) for _, nodes in self.merged]

    def features(self) -> Any:
        x = self.query.x
        if self.merged:
            return x[self.order[self.merged[0][1]]].float()
        if x not in _SPARSE_FEATURES:
            _SPARSE_FEATURES[x] = _compressed(x)
        compressed = _SPARSE_FEATURES[x]
        return x[self.order].float() if compressed is None else compressed[self.order]

    def own(self, layer: int) -> np.ndarray:
        """For each row that a layer writes, the row of the same node that it reads."""
        if self.merged:
            return self.merged[layer][0][self.merged[layer + 1][1]]
        return np.arange(self.sizes[layer + 1])

    def operator(self, norm: str, layer: int) -> Any:
        if not self.merged:
            return self._whole(norm)[: self.sizes[layer + 1]]
        return self._whole(norm)[self.merged[layer + 1][1]] @ selection(
            self.merged[layer][0], self.sizes[layer]
        )

    def members(self) -> Any:
        """[graphs, nodes], holding one over each graph's size."""
        sizes = np.bincount(self.batch)
        return sparse.csr_array((1 / sizes[self.batch], np.arange(len(self.batch)), np.r_[0, sizes.cumsum()]))

    def _whole(self, norm: str) -> Any:
        if norm not in self._operators:
            normalised = self._weighted() if norm == "weighted" else _normalised(self.incoming, norm)
            self._operators[norm] = normalised[self.order][:, self.order].sorted_indices()
        return self._operators[norm]

    def _weighted(self) -> Any:
        assert self.weights is not None
        (source, target), weights = self.query.edge_index.numpy(), self.weights.detach().float().numpy()
        loops, own = np.ones(self.query.nodes, dtype=np.float32), source == target
        loops[source[own]] = weights[own]
        matrix = sparse.csr_array((weights * ~own, (target, source)), self.incoming.shape)
        matrix = matrix + sparse.diags_array(loops)
        scale = sparse.diags_array(inverse_root(torch.from_numpy(matrix.sum(1))).numpy())
        return (scale @ matrix @ scale).tocsr()


def selection(rows: np.ndarray, count: int) -> Any:
    """The matrix that takes these of `count` rows."""
    return sparse.csr_array((np.ones(len(rows)), rows, np.arange(len(rows) + 1)), (len(rows), count))


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's number among the distinct ones, and a position of each of those."""
    _, first, numbers = np.unique(values, return_index=True, return_inverse=True)
    return numbers, first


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
    if norm == "own":
        return (incoming + sparse.eye_array(incoming.shape[0], dtype=np.float32)).tocsr()
    if norm in ("sum", "loops"):
        return incoming
    degree = np.maximum(incoming.sum(1), 1)
    rows = np.repeat(degree, np.diff(incoming.indptr))
    values = incoming.data / (rows if norm == "mean" else np.sqrt(rows * degree[incoming.indices]))
    return sparse.csr_array((values, incoming.indices, incoming.indptr), shape=incoming.shape)
