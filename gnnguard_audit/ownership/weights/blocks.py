"""The parts of weight matrices that describe a layer's units, and a suspect's parts to hold against them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.core.model import Tensors
from gnnguard_audit.ownership.weights.units import Units, as_matrices

MOST_UNITS = 128  # of a layer that are compared
MOST_COLUMNS, MOST_MATRICES = 2048, 4  # of one tensor


@dataclass(frozen=True, eq=False)
class Block:
    """Part of one matrix, turned so that it has a row for each unit of a layer."""

    name: str
    matrix: int
    turned: bool
    layer: int
    rows: slice
    columns: Tensor
    other: int | None  # the layer whose units the columns are, if any

    def of(self, weights: Tensors) -> Tensor:
        return self.cut(as_matrices(weights[self.name])[self.matrix])

    def cut(self, matrices: Tensor) -> Tensor:
        part = (matrices.mT if self.turned else matrices)[..., self.rows, :][..., self.columns]
        return part.float().nan_to_num(0, 0, 0)


def blocks_of(weights: Tensors, layers: Sequence[Units]) -> list[Block]:
    """A matrix between two layers gives a block to each."""
    spans: dict[tuple[str, int], list[tuple[int, slice]]] = defaultdict(list)
    for layer, units in enumerate(layers):
        for stretch in units.stretches:
            spans[stretch.name, stretch.axis].append(
                (layer, slice(stretch.start, stretch.start + units.count))
            )
    blocks = []
    for (name, axis), own in list(spans.items()):
        shape = as_matrices(weights[name]).shape
        for other, columns in _column_sets(shape[3 - axis], spans[name, 3 - axis]):
            blocks += [
                Block(name, matrix, axis == 2, layer, rows, columns, other)
                for layer, rows in own
                for matrix in range(min(shape[0], MOST_MATRICES))
            ]
    return blocks


def _column_sets(count: int, spans: Sequence[tuple[int, slice]]) -> Iterator[tuple[int | None, Tensor]]:
    places, fixed = torch.arange(count), torch.ones(count, dtype=torch.bool)
    for layer, span in spans:
        fixed[span] = False
        yield layer, places[span]
    if (rest := places[fixed]).numel() > 1:
        yield None, rest[:: 1 + (len(rest) - 1) // MOST_COLUMNS]


def in_order(weights: Tensors) -> list[str]:
    """The names, with the numbers in them compared as numbers. A file keeps its tensors in no fixed order."""
    return sorted(weights, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(9), name))


class Counterparts:
    """A suspect's matrices by their shapes alone, so that neither names nor a transposition matter."""

    def __init__(self, weights: Tensors) -> None:
        self._by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for tensor in map(weights.__getitem__, in_order(weights)):
            for matrix in as_matrices(tensor)[:MOST_MATRICES] if tensor.numel() else ():
                for way in (matrix, matrix.T):
                    self._by_shape[way.shape].append(way)

    def of(self, block: Block, like: Tensors) -> Tensor | None:
        """[candidates, units, columns], in the order of their names."""
        found = self._by_shape.get(as_matrices(like[block.name]).shape[1:])
        return torch.stack([block.cut(matrix) for matrix in found]) if found else None


def directions(rows: Tensor) -> Tensor:
    """Each row at length one, without the scale of rows or columns that a fused norm or quantisation
    changes, and without what all the rows share."""
    rows = F.normalize(rows, dim=-1, eps=1e-30)
    live = rows.any(-1, keepdim=True)
    rows = (rows - rows.mean(-2, keepdim=True)) * live
    variance = rows.square().mean(-2, keepdim=True)
    return F.normalize(rows * (variance + 0.3 * variance.mean(-1, keepdim=True) + 1e-20).rsqrt(), dim=-1)
