"""How alike two models' weights are once their hidden units are matched, which no shuffle of them hides."""

from collections.abc import Iterable, Sequence

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from gnnguard_audit.core.model import Tensors
from gnnguard_audit.ownership.weights.blocks import (
    MOST_MATRICES,
    MOST_UNITS,
    Block,
    Counterparts,
    blocks_of,
    directions,
    in_order,
)
from gnnguard_audit.ownership.weights.units import Units, as_matrices

SWEEPS = 2
MOST_BLOCKS, MOST_CANDIDATES, MOST_FIXED_COLUMNS = 4, 8, 512  # for one layer, and for one block
ENOUGH_COLUMNS = 32  # a block counts for less if it has fewer
LEAST_COVERED = 0.6  # of the blocks must have a counterpart, or the suspect is of another design


class Matcher:
    """Holds the first units of each layer of several runs. Each run is treated alike, and on its own."""

    def __init__(self, runs: Iterable[Tensors], like: Tensors, layers: Sequence[Units]) -> None:
        self.like, self.blocks = like, _telling(blocks_of(like, layers), len(layers))
        parts = [
            [directions(_first(block.of(run)[:MOST_UNITS], block)) for block in self.blocks] for run in runs
        ]
        self.runs = [torch.stack(own) for own in zip(*parts, strict=True)]  # each [runs, units, columns]

    def likeness(self, suspect: Tensors) -> Tensor | None:
        """[runs] mean cosines of matched units. None for a suspect of other shapes."""
        theirs = Counterparts(suspect)
        pairs = [
            (block, own, self._nearest(block, candidates))
            for block, own in zip(self.blocks, self.runs, strict=True)
            if (candidates := theirs.of(block, self.like)) is not None
        ]
        if not pairs or sum(_weight(own) for _, own, _ in pairs) < LEAST_COVERED * sum(
            map(_weight, self.runs)
        ):
            return None
        partners: dict[int, Tensor] = {}  # for each layer, [runs, units]: the suspect's unit for each
        fits: dict[int, Tensor] = {}
        for layer in sorted({block.layer for block, *_ in pairs}) * SWEEPS:
            known = [
                (own, _cosines(block, own, candidates, partners))
                for block, own, candidates in pairs
                if block.layer == layer and (block.other is None or block.other in partners)
            ]
            if known:
                weights = torch.tensor([_weight(own) for own, _ in known])
                table = torch.stack([cosines for _, cosines in known], -1) @ (weights / weights.sum())
                best = (linear_sum_assignment(each, maximize=True)[1] for each in table.numpy())
                partners[layer] = torch.stack(list(map(torch.from_numpy, best)))
                fits[layer] = table.gather(2, partners[layer][..., None]).mean((1, 2))
        return torch.stack(list(fits.values())).mean(0) if fits else None

    def repetition(self) -> Tensor:
        """[runs]: as `likeness`, for each unit and the nearest other one of its own run. Units of another
        run of the same recipe are about that near."""
        fits = []
        for layer in sorted({block.layer for block in self.blocks}):
            own = [rows for block, rows in zip(self.blocks, self.runs, strict=True) if block.layer == layer]
            table = sum(_weight(rows) * (rows @ rows.mT) for rows in own) / sum(map(_weight, own))
            fits.append((table - 2 * torch.eye(own[0].shape[1])).amax(2).mean(1))
        return torch.stack(fits).mean(0)

    def _nearest(self, block: Block, candidates: Tensor) -> Tensor:
        """Those that have about the block's own place among the matrices of their shape."""
        shape = sorted(as_matrices(self.like[block.name]).shape[1:])
        places = [
            (name, matrix)
            for name in in_order(self.like)
            if sorted((matrices := as_matrices(self.like[name])).shape[1:]) == shape
            for matrix in range(min(len(matrices), MOST_MATRICES))
        ]
        middle = (places.index((block.name, block.matrix)) + 0.5) / len(places) * len(candidates)
        start = max(0, min(round(middle - MOST_CANDIDATES / 2), len(candidates) - MOST_CANDIDATES))
        chosen = candidates[start : start + MOST_CANDIDATES]
        return directions(_first(chosen, block) if block.other is None else chosen)


def _cosines(block: Block, own: Tensor, candidates: Tensor, partners: dict[int, Tensor]) -> Tensor:
    """[runs, own units, the suspect's], with the candidate that suits each run best."""
    rows = candidates.flatten(0, 1).T
    if block.other is not None:
        rows = torch.nn.functional.normalize(rows[partners[block.other]], dim=1)
    cosines = (own @ rows).unflatten(2, (len(candidates), -1))
    return cosines[torch.arange(len(own)), :, cosines.amax(3).mean(1).argmax(1)]


def _telling(blocks: Sequence[Block], layers: int) -> list[Block]:
    """Of each layer's, some with fixed columns, from which matching can begin, and some of the others."""
    return [
        block
        for layer in range(layers)
        for fixed in (True, False)
        for block in [b for b in blocks if b.layer == layer and (b.other is None) == fixed][:MOST_BLOCKS]
    ]


def _first(rows: Tensor, block: Block) -> Tensor:
    step = 1 + (rows.shape[-1] - 1) // MOST_FIXED_COLUMNS
    return rows[..., ::step] if block.other is None else rows[..., :MOST_UNITS]


def _weight(rows: Tensor) -> float:
    return float(min(rows.shape[-1], ENOUGH_COLUMNS))
