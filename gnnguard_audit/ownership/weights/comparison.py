"""The target's side of the tests on weights, and what they record of a suspect."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial

import torch
from torch import Tensor

from gnnguard_audit.case.case import Case
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import derive_seed, generator
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.sampling import small_part
from gnnguard_audit.findings.ownership import Start
from gnnguard_audit.models.health import answers_on
from gnnguard_audit.models.substitution import substituting
from gnnguard_audit.ownership.lineup.guesses import Reruns
from gnnguard_audit.ownership.lineup.seed_search import LooseSearch
from gnnguard_audit.ownership.weights import order
from gnnguard_audit.ownership.weights.matching import Matcher
from gnnguard_audit.ownership.weights.start import (
    drawn_afresh,
    drawn_by_seed,
    independent,
    is_worn,
    without_constants,
)
from gnnguard_audit.ownership.weights.units import Units, find_units
from gnnguard_audit.pool.job import Job, ModelJob
from gnnguard_audit.usercode.base import Code

TRIAL_EDGES = 1000
# Units of honest runs lie about as far from their matches as from the nearest other unit of their own run.
# Those of a shuffled copy lie less than this share as far.
MATCHED = 0.3
GUESSED_ORDER = math.log(1e5)  # the evidence at which a run from a guessed seed has the target's order


class WeightComparison:
    def __init__(self, case: Case, replayed: bool) -> None:
        """`replayed` says that the owner's seed remakes the target."""
        self.case, self.replayed, self.reruns = case, replayed, Reruns(case)

    @property
    def weights(self) -> Tensors:
        """The target's. Empty where they cannot be read."""
        return self._examined[0]

    @property
    def layers(self) -> list[Units]:
        return self._examined[1]

    @cached_property
    def start(self) -> Start:
        target = self.case.target
        if self._seeded and (len(self._seeded) == len(self.fresh) or not target.from_scratch):
            return "seed"
        if target.seed is not None and not self._seeded and not target.recipe:
            return "another seed"
        if not target.from_scratch:
            return "unknown"
        return "worn" if is_worn(self.weights) else "declared"

    @cached_property
    def fresh(self) -> list[Units]:
        """The layers whose order differs from run to run."""
        case, existing = self.case, self.case.target.existing
        layers = independent(without_constants(self.layers, self.weights, case.dataset.graph), self.weights)
        if layers and existing and isinstance(existing.blueprint, Code):
            builds = [self.reruns.built(derive_seed("build", case.seed, number)) for number in (0, 1)]
            one, other = case.pool.results(builds, "Weights")
            layers = drawn_afresh(independent(layers, one), one, other)
        if layers and case.twins:
            layers = drawn_afresh(layers, *case.pool.results(case.twins.numbered(1, 3), "Weights"))
        return layers

    def tables(self, suspect: Tensors) -> list[Tensor]:
        """Those of the weight test that say anything."""
        layers = self._seeded if self.start == "seed" else self.fresh
        tables = order.likeness_tables(self.weights, suspect, layers)
        return [table for table in tables if table.nan_to_num(neginf=0).any()]

    def matches(self, suspect: Tensors) -> bool:
        """Whether it has the target's units, in whatever order."""
        likeness = self._own_matcher.likeness(suspect) if self.fresh else None
        return likeness is not None and bool(1 - likeness < MATCHED * (1 - self._own_matcher.repetition()))

    def matcher(self, runs: Iterable[Tensors]) -> Matcher:
        return Matcher(runs, self.weights, self.layers)

    def strength(self, searches: Sequence[Job], guessed: Sequence[ModelJob]) -> Tensor:
        """How strongly any of the seeds that are searched for, or trained from, shows: 1 or more is a find.

        Weight decay can wear the first weights away, and leave the units in their order.
        """
        pool, title = self.case.pool, "Searching for a guessable seed"
        tables = (order.likeness_tables(self.weights, run, self.fresh) for run in pool.stream(guessed, title))
        ordered = torch.tensor([order.log_evidence(each) / GUESSED_ORDER for each in tables])
        return torch.cat([ordered, *(found["strength"] for found in pool.results(searches, title))]).max()

    @cached_property
    def _own_matcher(self) -> Matcher:
        return Matcher([self.weights], self.weights, self.fresh)

    @cached_property
    def _seeded(self) -> list[Units]:
        if (seed := self.case.target.seed) is None or not self.fresh:
            return []
        if self.replayed:
            return self.fresh
        pool, job = self.case.pool, self.reruns.declared

        def in_stream(name: str) -> bool:
            search = LooseSearch.thorough(self.weights, [name], (seed,))
            return bool(pool.results([search], "Replay")[0]["strength"].max() >= 1)

        run = pool.results([job], "Replay")[0] if job else None
        return drawn_by_seed(self.fresh, self.weights, run, in_stream)

    @cached_property
    def _examined(self) -> tuple[Tensors, list[Units]]:
        model, whole = self.case.target.model, self.case.dataset.sample
        part = small_part(whole, TRIAL_EDGES, generator("units"))
        part = part if answers_on(model, part) else whole
        weights: Tensors = {}
        layers: list[Units] = []
        with suppress(AuditError), substituting(model) as (own, ask):  # it may refuse random weights
            weights = own
            layers = find_units(own, partial(ask, part), partial(ask, whole))
        return weights, layers
