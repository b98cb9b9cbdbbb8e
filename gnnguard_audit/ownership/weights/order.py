"""The weight test: whether the suspect has the target's hidden units in the target's order.

A model that was trained from a random start is as likely to have its units in any other order. So the target
is one among all its shuffles, and p is the share of those that fit the suspect as well as it does.

The units are taken one at a time. For the suspect's next unit, a table says how like it each of the target's
remaining units is. A softmax of that row is a bet on which of them has the same place, and under the null
hypothesis each is equally likely to. So the product of the winnings has mean 1 over all shuffles, and by
Markov's inequality at most 1 / product of them do as well. That holds as long as no row depends on the order
of the units that remain.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gnnguard_audit.core.model import Tensors
from gnnguard_audit.ownership.weights.blocks import MOST_UNITS, Block, Counterparts, blocks_of, directions
from gnnguard_audit.ownership.weights.units import Units

# The bets are made at each of these strengths, with an equal share of the stake.
STRENGTHS = (0.5, 1.0, 2.0, 8.0)
SMALLEST = 1e-300


def likeness_tables(target: Tensors, suspect: Tensors, layers: Sequence[Units]) -> list[Tensor]:
    """For each layer, [the suspect's units, the target's], with minus infinity for those that cannot be
    next. A matrix between two layers counts for the later one, when the order of its columns is known."""
    blocks, theirs = blocks_of(target, layers), Counterparts(suspect)
    tables = []
    for layer, units in enumerate(layers):
        own = [block for block in blocks if block.layer == layer and (block.other or 0) <= layer]
        tables.append(table_of(own, units, target, theirs))
    return tables


def table_of(blocks: Sequence[Block], units: Units, target: Tensors, theirs: Counterparts) -> Tensor:
    places = torch.arange(min(units.count, MOST_UNITS))
    table = torch.zeros(len(places), len(places))
    for block in blocks:
        if (candidates := theirs.of(block, target)) is None:
            continue
        rows = directions(candidates)[:, places]
        if block.other == block.layer:  # as in a residual layer: only the columns of earlier units are known
            columns = torch.arange(units.count)
            rows = rows * ((columns < places[:, None]) | (columns >= len(places)))
        cosines = rows @ directions(block.of(target))[places].T
        scores = (cosines - cosines.mean(2, keepdim=True)) / cosines.std(2, keepdim=True).clamp(min=1e-6)
        table += (_trust(scores)[..., None] * scores).sum(0)
    possible = (places[:, None] <= places) & (places[:, None] // units.head == places // units.head)
    return table.masked_fill(~possible, -torch.inf)


def _trust(scores: Tensor) -> Tensor:
    """[candidates, units]: how well each of the suspect's matrices has told the earlier units."""
    own = scores.diagonal(dim1=1, dim2=2)
    told = (scores != 0).any(2).float()
    total, count = own.cumsum(1) - own, told.cumsum(1) - told + 1
    doubt = math.sqrt(math.log(len(scores) + 1)) / 2
    return ((total + 1) / count - doubt / count.sqrt()).clamp(min=0) + 0.2 / len(scores)


def log_evidence(tables: Sequence[Tensor]) -> float:
    """The logarithm of the winnings."""
    strengths, total = (
        torch.tensor(STRENGTHS, dtype=torch.float64)[:, None, None],
        torch.zeros(len(STRENGTHS)),
    )
    for table in tables:
        chances = (strengths * table.double()).log_softmax(2).diagonal(dim1=1, dim2=2)
        total = total + (chances + table.isfinite().sum(1).double().log()).sum(1)
    return float(total.logsumexp(0)) - math.log(len(STRENGTHS))


def p_value(tables: Sequence[Tensor]) -> float:
    evidence = log_evidence(tables)
    return max(SMALLEST, math.exp(-evidence)) if evidence > 0 else 1.0
