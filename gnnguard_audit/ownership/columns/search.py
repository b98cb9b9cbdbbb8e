"""The search for one suspect's order of columns. An order gives the data's column for each of its own."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.model import Model
from gnnguard_audit.core.outputs import Output
from gnnguard_audit.core.query import Query
from gnnguard_audit.findings.ownership import ColumnOrder
from gnnguard_audit.models.reordered import Reordered
from gnnguard_audit.ownership.columns import responses
from gnnguard_audit.ownership.columns.yardstick import Yardstick

SECONDS, ROUNDS, WIDE = 60, 6, 256
# A suspect whose misfit is at most this many times a spare twin's is left as it is.
USUAL = 2
# Another order has to leave less than this share of the misfit. Moving many columns fits any model a
# little better, so each one that was moved freely lowers the share, down to a half.
GAIN, GAIN_PER_COLUMN, CLEAR_GAIN = 0.9, 0.025, 0.5
LABEL_GAIN = 0.92  # short of a clear gain, it has to leave less than this share of the loss on the labels


class Tried(NamedTuple):
    order: Tensor
    misfit: float

    def beats(self, other: Tried, free: bool = True) -> bool:
        moved = int((self.order != other.order).sum()) if free else 2
        return self.misfit < other.misfit * max(CLEAR_GAIN, GAIN - GAIN_PER_COLUMN * moved)


class ColumnSearch:
    def __init__(self, yardstick: Yardstick, model: Model, output: Output) -> None:
        self.yardstick, self.model, self.output = yardstick, model, output
        self.calls = self.rows = 0
        self._deadline = time.monotonic() + SECONDS

    def run(self, answers: Tensor) -> ColumnOrder | None:
        """From its answers to the yardstick's query in the data's order. None if that order stands."""
        yardstick = self.yardstick
        ours = Tried(torch.arange(yardstick.width), yardstick.misfit(self._read(answers)))
        usual = USUAL * yardstick.usual_misfit(self.output)
        if not ours.misfit > usual:
            return None
        shuffled = [self._tried(order).misfit for order in yardstick.shuffles]
        if all(misfit == ours.misfit for misfit in shuffled):  # it ignores the features
            return None
        chance = sum(shuffled) / len(shuffled)
        # Most columns are then in place. Of very many, the others matter little and cannot be found.
        in_place = ours.misfit < CLEAR_GAIN * chance
        if in_place and yardstick.width > WIDE:
            return None
        costs = self._costs(ours.order)
        plain = _best(ours, *map(self._tried, self._plain_orders(costs)))
        plain = plain if plain.beats(ours, free=False) else ours
        found = self._refined(plain, costs if plain is ours else self._costs(plain.order))
        doubtful = found.misfit > usual and plain.misfit > CLEAR_GAIN * chance
        if doubtful and (costs := self._costs(ours.order, level=True)) is not None:
            start = self._tried(responses.cheapest(costs, stay=1))
            found = _best(found, self._refined(start, self._costs(start.order)))
        most = 2 * (found.order != plain.order).sum() > yardstick.width
        overfits = most and plain.misfit < CLEAR_GAIN * chance
        if found.beats(plain) and not overfits:
            costs = self._costs(found.order)
            recovered = costs is not None and responses.told_apart(costs)
        elif plain is not ours:
            found, recovered = plain, not self._late
        else:
            lost = self._is_lost(ours.misfit, chance, usual)
            return ColumnOrder(order=None, recovered=False) if lost else None
        recovered &= found.misfit < max(usual, CLEAR_GAIN * chance)
        if in_place and not (recovered and self._is_no_fluke(found, ours)):
            return None
        return ColumnOrder(order=tuple(found.order.tolist()), recovered=recovered)

    def _is_no_fluke(self, found: Tried, ours: Tried) -> bool:
        """Of hundreds of swaps, one brings any model a little nearer the twins. The labels have to agree."""
        if found.misfit < CLEAR_GAIN * ours.misfit:
            return True
        with suppress(AuditError, ValueError):
            query = self.yardstick.labelled[0]
            new, old = (self.yardstick.label_loss(self._ask(each.order, query)) for each in (found, ours))
            return new < LABEL_GAIN * old
        return False

    def _is_lost(self, ours: float, chance: float, usual: float) -> bool:
        """Whether the data's order suits it no better than a random one, on data whose order matters."""
        if self._late:
            return not ours < CLEAR_GAIN * chance < math.inf
        return ours > GAIN * chance and ours > self.yardstick.shuffled_misfit / 4 > usual / 2

    def _plain_orders(self, costs: Tensor | None) -> Iterator[Tensor]:
        """Reversed, rotated, sorted by name or by number as text, and with two columns swapped."""
        own = torch.arange(self.yardstick.width)
        orders = [own.flip(0), own.roll(1), own.roll(-1)]
        tables = (self.yardstick.dataset.tables or {}).values()
        named = [names for table in tables for names in table["used"].values() if len(names) == len(own)]
        for names in (*named, *([str(place + first) for place in own.tolist()] for first in (0, 1))):
            by_name = torch.tensor(sorted(own.tolist(), key=names.__getitem__))
            orders += [by_name, by_name.argsort()]
        if costs is not None:
            orders += [responses.cheapest_rotation(costs), responses.cheapest_swap(costs)]
        return (order for order in torch.stack(orders).unique(dim=0) if not order.equal(own))

    def _refined(self, start: Tried, costs: Tensor | None) -> Tried:
        """A model's responses depend on where it is asked, so they are matched again in each better order."""
        for _ in range(ROUNDS):
            if costs is None:
                break
            step = self._tried(responses.cheapest(costs)[start.order])
            if not step.misfit < GAIN * start.misfit:
                return _best(start, step)
            start, costs = step, self._costs(step.order)
        return start

    def _costs(self, order: Tensor, level: bool = False) -> Tensor | None:
        """Of moving each column from its place in that order. None if a model cannot answer lone nodes."""
        if nudges := self.yardstick.nudges:
            with suppress(AuditError, ValueError):
                own = nudges.responses(partial(self._ask, order), level)
                if (costs := nudges.costs(own, self.yardstick.responses(level))).isfinite().all():
                    return costs
        return None

    def _tried(self, order: Tensor) -> Tried:
        with suppress(AuditError, ValueError):
            return Tried(order, self.yardstick.misfit(self._ask(order, self.yardstick.query)))
        return Tried(order, math.inf)

    def _ask(self, order: Tensor, query: Query) -> Tensor:
        if self._late:
            raise ValueError("the search has run out of time")
        self.calls, self.rows = self.calls + 1, self.rows + len(query.items)
        return self._read(Reordered(self.model, order.tolist()).ask(query))

    def _read(self, raw: Tensor) -> Tensor:
        head = self.yardstick.head
        answers = raw if self.output == "embeddings" else head.centred(head.logits(raw, self.output))
        if not answers.isfinite().all():
            raise ValueError("its answers are not all finite")
        return answers

    @property
    def _late(self) -> bool:
        return time.monotonic() > self._deadline


def _best(*tried: Tried) -> Tried:
    return min(tried, key=lambda each: each.misfit)
