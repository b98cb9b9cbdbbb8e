"""The part of a query that its answers depend on, and the rows that each layer computes for it."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from gnnguard_audit.core.query import Query
from gnnguard_audit.networks.fast.graph import inverse_root
from gnnguard_audit.networks.fast.matrix import SPARSE_SHARE, SPARSE_WIDTH

_SPARSE_FEATURES = WeakTensorKeyDictionary()


class ReceptiveField:
    """The receptive field of a query's items, with the nodes ordered by their distance from them.

    A layer then reads a prefix of the nodes and writes a shorter one. With few labels that is a small
    part of the work for the whole graph, and gives the same answers and gradients.
    """

    def __init__(self, query: Query, depth: int, whole: bool) -> None:
        self.query, self.weights = query, query.edge_weight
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
        # Layer i reads sizes[i] rows and writes sizes[i + 1]. The last two count the nodes that a readout
        # reads.
        self.sizes = np.cumsum([len(ring) for ring in rings])[::-1].tolist() + [len(rings[0])] * 2
        if query.batch is not None:
            self.batch = (asked.cumsum() - 1)[query.batch.numpy()[self.order]]
        self._operators: dict[str, Any] = {}

    def features(self) -> Any:
        x = self.query.features
        if x not in _SPARSE_FEATURES:
            _SPARSE_FEATURES[x] = _compressed(x)
        compressed = _SPARSE_FEATURES[x]
        return x[self.order].float() if compressed is None else compressed[self.order]

    def operator(self, norm: str, layer: int) -> Any:
        return self._whole(norm)[: self.sizes[layer + 1]]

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


def _compressed(x: Tensor) -> Any:
    if x.is_sparse:
        return sparse.csr_array((x.values().numpy(), tuple(x.indices().numpy())), shape=x.shape)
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
