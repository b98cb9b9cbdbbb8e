"""Products with a sparse matrix whose rows are short, as a graph's are."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnguard_audit.networks.fast.compiled.kernel import Loop, kernel, repays
from gnnguard_audit.networks.fast.compiled.vectors import LINE, load, prefetch, store, total, zeros

LARGEST = 64  # torch is as fast on wider rows
AHEAD = 96  # neighbours often have close numbers, so the rows that lie this far on are fetched early
NEARBY = 32  # rows whose neighbours stay in the cache together


@dataclass(frozen=True, eq=False)
class Rows:
    """Where a CSR matrix has its entries."""

    offsets: Tensor
    columns: Tensor

    @cached_property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """For a loop: each row's number, first entry and end, and each entry's column.

        Nearby rows come in order of their length, so that the processor foresees where each one ends.
        """
        offsets = self.offsets.numpy()
        rows = np.arange(len(offsets) - 1)
        order = np.argsort(rows // NEARBY * (offsets[-1] + 1) + np.diff(offsets), kind="stable")
        spans = np.stack([order, offsets[order], offsets[order + 1]], 1)
        return spans.astype(np.uint32), self.columns.numpy().astype(np.uint32)

    def suit(self, table: Tensor) -> bool:
        return repays(table, max(len(table), len(self.offsets))) and table.shape[1] <= LARGEST


@kernel
def _product(width: int) -> Loop:
    def loop(spans: Any, columns: Any, values: Any, table: Any, out: Any) -> None:
        for span in range(len(spans)):
            summed = zeros(width)
            for line in range(0, width, LINE):
                prefetch(table, (span + AHEAD, line))
                prefetch(out, (span + AHEAD, line))
            for entry in range(np.uint64(spans[span, 1]), np.uint64(spans[span, 2])):
                summed += load(table, (columns[entry],), width) * values[entry]
            store(out, (spans[span, 0],), summed)

    return loop


def product(rows: Rows, values: Tensor, table: Tensor) -> Tensor:
    out = table.new_empty(len(rows.offsets) - 1, table.shape[1])
    _product(table.shape[1])(*rows.arrays, values.contiguous(), table.contiguous(), out)
    return out


@kernel
def _sampled(width: int) -> Loop:
    def loop(spans: Any, columns: Any, left: Any, right: Any, out: Any) -> None:
        for span in range(len(spans)):
            row = load(left, (spans[span, 0],), width)
            for entry in range(np.uint64(spans[span, 1]), np.uint64(spans[span, 2])):
                out[entry] = total(row * load(right, (columns[entry],), width))

    return loop


def sampled(rows: Rows, left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T`, at the entries only."""
    out = torch.empty_like(rows.columns, dtype=left.dtype)
    _sampled(left.shape[1])(*rows.arrays, left.contiguous(), right.contiguous(), out)
    return out
