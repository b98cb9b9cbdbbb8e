"""Small graphs in which nodes that a layer cannot tell apart are computed once.

Where features are categories, as a molecule's atoms are, most nodes have the same features and neighbours as
many others. The classes of such nodes come from colour refinement, with one round for each layer.
"""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gnnguard_audit.core.query import Query
from gnnguard_audit.networks.fast.compiled.attention import Attention
from gnnguard_audit.networks.fast.graph import READOUT
from gnnguard_audit.networks.fast.matrix import SparseMatrix
from gnnguard_audit.networks.fast.sparse import SparseGraph, for_heads
from gnnguard_audit.settings.recipe import Architecture

SAMPLE, MOST_DISTINCT = (
    512,
    0.25,
)  # it repays where so many nodes have at most this share of distinct features


def repays_merging(query: Query, architecture: Architecture) -> bool:
    """Dropout tells all nodes apart."""
    x = query.features
    if query.batch is None or architecture.dropout or x.is_sparse or len(x) < SAMPLE:
        return False
    return len(np.unique(_hashes(x[:SAMPLE].numpy(force=True)))) <= MOST_DISTINCT * SAMPLE


class MergedGraph(SparseGraph):
    """For one model with no dropout. A layer's input and output have a row for each class, not each node."""

    def __init__(self, query: Query, architecture: Architecture, device: torch.device, whole: bool) -> None:
        super().__init__(query, architecture.layers, device, whole)
        [field], kind = self.fields, architecture.kind
        norm = {"gcn": self.convolution, "sage": "mean", "gat": "loops", "gin": "sum"}.get(kind)
        x = query.features[field.order].float()
        # Before each layer and after the last: one node of each class, and each node's class.
        self.classes = [_classes(_hashes(x.numpy(force=True)))]
        for layer in range(architecture.layers):
            own = self.classes[-1][1]
            heard = _hashes(field.operator(norm, layer), own) if norm else np.uint64(0)
            self.classes.append(_classes(heard + _mixed(own)))
        self.x = x[self.classes[0][0]].to(device)

    def roots(self, h: Any, layer: int) -> Any:
        parents = self.classes[layer][1][self.classes[layer + 1][0]]
        return self._times("roots", self.keep(("roots", layer), lambda: self._matrix(_choice(parents))), h)

    def for_nodes(self, h: Tensor) -> Tensor:
        return self._nodes @ h

    def attended(
        self, h: Tensor, vectors: Tensor, bias: Tensor, slope: float, relu: bool, layer: int
    ) -> Tensor:
        # The loop takes its targets to be the first sources, so the sources get the targets' finer classes.
        matrix = self.keep(("attended", layer), lambda: self._matrix(self._merged("loops", layer, layer + 1)))
        return Attention.apply(
            self.roots(h, layer), vectors, bias, matrix.layout, matrix.values, slope, relu, None
        )

    @cached_property
    def _nodes(self) -> SparseMatrix:
        return self._matrix(_choice(self.classes[-1][1]))

    def _operator(self, norm: str, layer: int, heads: int = 1) -> SparseMatrix:
        if layer == READOUT:
            return super()._operator(norm, layer, heads)
        return self.keep(
            (norm, heads, layer), lambda: self._matrix(for_heads(self._merged(norm, layer, layer), heads))
        )

    def _merged(self, norm: str, layer: int, sources: int) -> Any:
        """From the classes before the layer numbered `sources` to those after `layer`."""
        rows = self.fields[0].operator(norm, layer)[self.classes[layer + 1][0]]
        return (rows @ _choice(self.classes[sources][1])).sorted_indices()

    def _matrix(self, block: Any) -> SparseMatrix:
        return SparseMatrix([block], block.shape, self.device)


def _choice(columns: np.ndarray) -> Any:
    """The matrix whose product picks these rows."""
    return sparse.csr_array((np.ones(len(columns), np.float32), columns, np.arange(len(columns) + 1)))


def _classes(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In the order of their first nodes, which keeps neighbours near each other in memory."""
    _, first, classes = np.unique(hashes, return_index=True, return_inverse=True)
    return np.sort(first), first.argsort().argsort()[classes]


def _hashes(matrix: Any, labels: np.ndarray | None = None) -> np.ndarray:
    """64 bits for each row, from its values and their columns' `labels`, in any order."""
    labels = np.arange(matrix.shape[1]) if labels is None else labels
    factors = np.random.default_rng(0).integers(2**64, size=len(labels), dtype=np.uint64)[labels]
    if not sparse.issparse(matrix):
        return _mixed(matrix.astype(np.float32).view(np.uint32)) @ factors
    values = _mixed(matrix.data.astype(np.float32).view(np.uint32))
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape) @ factors


def _mixed(numbers: np.ndarray) -> np.ndarray:
    """A one-to-one map under which the sums of different numbers agree only by chance."""
    mixed = numbers.astype(np.uint64)
    for _ in range(2):
        mixed *= np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(32)
    return mixed
