"""The values that each attribute may take, as the data shows them (the paper's C)."""

from bisect import bisect_left
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

MOST_LABELS = 32


@dataclass(frozen=True, eq=False)
class Domain:
    low: Tensor  # [features]
    high: Tensor
    labels: Tensor  # [features, most labels], ascending and padded with infinity; all infinity if continuous
    groups: tuple[tuple[int, int], ...]  # one-hot columns, as (start, stop)

    @property
    def discrete(self) -> Tensor:
        return self.labels[:, 0].isfinite()

    @staticmethod
    def of(x: Tensor) -> Domain:
        """A column is discrete if it holds only whole numbers, and few of them, or only two values."""
        x = x.float() if len(x) else torch.zeros(1, x.shape[1])
        low, high = x.amin(0), x.amax(0)
        two_valued = ((x == low) | (x == high)).all(0)
        labels = {int(c): torch.stack([low[c], high[c]]) for c in two_valued.nonzero()[:, 0]}
        for column in ((x == x.round()).all(0) & ~two_valued).nonzero()[:, 0].tolist():
            if len(values := x[:, column].unique()) <= MOST_LABELS:
                labels[column] = values
        table = torch.full((x.shape[1], max(map(len, labels.values()), default=1)), torch.inf)
        for column, values in labels.items():
            table[column, : len(values)] = values
        return Domain(
            low,
            high,
            table,
            _one_hot_groups(x, two_valued & (low == 0) & (high <= 1) & (high == high.round())),
        )

    def to(self, device: torch.device) -> Domain:
        return Domain(self.low.to(device), self.high.to(device), self.labels.to(device), self.groups)

    def uniform(self, nodes: int, rng: Generator) -> Tensor:
        """Points anywhere in the ranges. They are on labels only after a projection."""
        return self.low + (self.high - self.low) * torch.rand(nodes, len(self.low), generator=rng)


def _one_hot_groups(x: Tensor, binary: Tensor) -> tuple[tuple[int, int], ...]:
    """Runs of neighbouring 0/1 columns that hold exactly one 1 in every row."""
    # Any other column counts for more than a whole group, and so ends a run.
    before = [0, *torch.where(binary, x.count_nonzero(0), len(x) + 1).cumsum(0).tolist()]
    rows, groups, start = len(x), [], 0
    while (stop := bisect_left(before, before[start] + rows)) < len(before):
        if before[stop] - before[start] == rows and stop - start > 1 and (x[:, start:stop].sum(1) == 1).all():
            groups.append((start, stop))
            start = stop
        else:
            start += 1
    return tuple(groups)
