"""Kernels over the candidates: the ways in which training on one can move the answers about another.

No kernel is ever a matrix of candidates by candidates. Each is F Fᵀ, and F is kept as a product of sparse
matrices or as one dense matrix, whichever is quicker to multiply by.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gnnguard_audit.core.query import Query

HOPS = 2
# A product takes about this many times as long for each entry of a sparse matrix as of a dense one.
SPARSE_COST = 10
COLUMNS_AT_ONCE = 256

type Matrix = np.ndarray | sparse.csr_array


class Kernel:
    """F Fᵀ, where F is the product of the factors. Its columns are centred over the candidates, and the
    diagonal is scaled to a mean of 1."""

    def __init__(self, factors: Sequence[Matrix], squares: np.ndarray) -> None:
        """`squares` are the squared lengths of the centred rows."""
        self._factors, self._transposed = factors, [factor.T for factor in factors]
        self._scale = np.float32(1 / squares.mean())
        self.diagonal = squares.astype(np.float32) * self._scale

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Times [candidates, columns] values."""
        values = _centred(values)
        for factor in (*self._transposed, *reversed(self._factors)):
            values = factor @ values
        return _centred(values) * self._scale


@dataclass(frozen=True)
class Mixture:
    kernels: Sequence[Kernel]
    weights: np.ndarray

    @property
    def diagonal(self) -> np.ndarray:
        return self.weights @ np.stack([kernel.diagonal for kernel in self.kernels])

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Times [candidates, ...] values."""
        flat = values.reshape(len(values), -1)
        total = np.zeros_like(flat)
        for kernel, weight in zip(self.kernels, self.weights, strict=True):
            if weight:
                total += weight * kernel(flat)
        return total.reshape(values.shape)


def kernels(query: Query) -> list[Kernel]:
    """Of the nodes that two items share, of the neighbours that they share, and of their features after 0 to
    `HOPS` rounds of smoothing. One that tells no two items apart is left out."""
    (ends, units), adjacency = _readout(query), _adjacency(query)
    found = [_of_nodes(ends, units), _of_nodes(ends, units @ adjacency)]
    found += _of_features(query, ends @ units, adjacency)
    return [Kernel(factors, squares) for factors, squares in found if squares.mean() > 1e-12]


def _of_nodes(ends: sparse.csr_array, units: sparse.csr_array) -> tuple[list[Matrix], np.ndarray]:
    """The product is not formed, since it would repeat a hub's neighbours for each of its links. So the
    squares leave out what an item's two units share."""
    units = units[:, np.unique(units.indices)]
    exact = units.astype(float)
    mean = ends.astype(float).mean(0) @ exact
    squares = ends.power(2) @ exact.power(2).sum(1) - 2 * (ends @ (exact @ mean)) + mean @ mean
    return [ends, units], squares.clip(0)


def _of_features(
    query: Query, readout: sparse.csr_array, adjacency: sparse.csr_array
) -> Iterator[tuple[list[Matrix], np.ndarray]]:
    features = query.features.detach().float().nan_to_num(0, 0, 0).numpy()
    if not features.any():
        return
    features /= max(features.max(), -features.min())
    items, width = readout.shape[0], features.shape[1]
    entries = np.count_nonzero(features) + readout.nnz + adjacency.nnz
    dense = items * width <= SPARSE_COST * entries
    rows, squares = np.empty((HOPS + 1, items, width * dense), np.float32), np.zeros((HOPS + 1, items))
    for first in range(0, width, COLUMNS_AT_ONCE):
        columns = slice(first, first + COLUMNS_AT_ONCE)
        smoothed = np.ascontiguousarray(features[:, columns])
        for hops in range(HOPS + 1):
            smoothed = adjacency @ smoothed if hops else smoothed
            part = readout @ smoothed
            part -= part.mean(0, dtype=float)
            squares[hops] += np.einsum("cf,cf->c", part, part)
            if dense:
                rows[hops, :, columns] = part
    if dense:
        yield from (([rows[hops]], squares[hops]) for hops in range(HOPS + 1))
    else:
        few = sparse.csr_array(features)
        yield from (([readout, *[adjacency] * hops, few], squares[hops]) for hops in range(HOPS + 1))


def _readout(query: Query) -> tuple[sparse.csr_array, sparse.csr_array]:
    """[items, asked units] and [asked units, nodes]: an item is the sum of its units, and a unit is the mean
    of its nodes."""
    items = query.items[:, :2].numpy()
    asked, columns = np.unique(items.ravel(), return_inverse=True)
    rows = np.arange(len(items)).repeat(items.shape[1])
    ends = sparse.csr_array((np.ones(items.size, np.float32), (rows, columns)))
    nodes = np.arange(query.nodes)
    owners = nodes if query.batch is None else query.batch.numpy()
    shares = (1 / np.bincount(owners)[owners]).astype(np.float32)
    return ends, sparse.csr_array((shares, (owners, nodes)))[asked]


def _adjacency(query: Query) -> sparse.csr_array:
    """With self-loops, and normalised as a GCN's is."""
    source, target = np.hstack([query.edge_index.numpy(), np.tile(np.arange(query.nodes), (2, 1))])
    scale = np.bincount(target).astype(np.float32) ** -0.5
    return sparse.csr_array((scale[source] * scale[target], (target, source)), (query.nodes, query.nodes))


def _centred(values: np.ndarray) -> np.ndarray:
    return values - np.full(len(values), 1 / len(values), values.dtype) @ values
