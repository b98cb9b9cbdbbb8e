"""From recorded answers to the numbers that a verdict rests on. No model is run here."""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import torch
from torch import Tensor

from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.outputs import Output
from gnnguard_audit.findings.common import Rate
from gnnguard_audit.findings.ownership import (
    LineUpResult,
    Performance,
    Power,
    UniverifierResult,
    WeightResult,
)
from gnnguard_audit.ownership.answers import (
    THEFT_SKILL,
    Competence,
    as_output,
    competence,
    competent,
    read,
    read_out,
)
from gnnguard_audit.ownership.fingerprint.trained import TrainedFingerprint
from gnnguard_audit.ownership.lineup import ranks, traits
from gnnguard_audit.ownership.lineup.line_up import LineUp, Shown, as_sent
from gnnguard_audit.ownership.lineup.members import LAYER
from gnnguard_audit.ownership.lineup.start import Replay
from gnnguard_audit.ownership.record import (
    FINGERPRINT,
    ORDER,
    FixedSettings,
    Groups,
    LaterTwins,
    Recorded,
    SuspectAnswers,
    head_of,
)
from gnnguard_audit.ownership.rounding import exact_task
from gnnguard_audit.ownership.weights import order
from gnnguard_audit.tasks.probes import MAIN, TASK

SECRET_STARTS = ("seed", "declared")
# An audit that catches a smaller share of its own thefts than this has no power to speak of.
LEAST_POWER = 0.2


def caught_of(power: Sequence[Power], students: bool) -> tuple[int, int, bool]:
    """How many students, or altered copies, are caught; of how many; and whether that is enough."""
    rates = [each.caught for each in power if each.student == students]
    caught, total = sum(rate.count for rate in rates), sum(rate.total for rate in rates)
    return caught, total, caught >= max(1, LEAST_POWER * total) or not (total or students)


def has_power(power: Sequence[Power]) -> bool:
    return all(caught_of(power, students)[2] for students in (False, True))


@dataclass(kw_only=True)
class Numbers:
    """None stands for what could not be measured, or did not need to be."""

    output: Output | None = None
    unreadable: dict[str, str] = field(default_factory=dict)  # by probe: why its answers were left out
    competence: Competence | None = None
    performance: Performance | None = None
    weights: WeightResult | None = None
    lineup: LineUpResult | None = None
    scores_finite: bool = True
    univerifier: UniverifierResult | None = None
    copy_caught: bool | None = None
    power: tuple[Power, ...] = ()
    replay: Replay | None = None
    deviation: traits.Deviation | None = None  # only where the target itself is ranked
    guessed: bool | None = None  # only where there is an accusation

    @property
    def p_value(self) -> float | None:
        """The line-up's."""
        return self.lineup.p_value if self.lineup else None

    @property
    def same_order(self) -> bool:
        return self.weights is not None and self.weights.p_value <= self.weights.alpha

    @property
    def proved_by_weights(self) -> bool:
        return self.weights is not None and self.same_order and self.weights.start in SECRET_STARTS

    @property
    def flagged(self) -> bool:
        return self.univerifier is not None and self.univerifier.flagged

    @property
    def replayed(self) -> bool:
        return self.replay is not None and self.replay.same_run

    @property
    def accuses(self) -> bool:
        first = self.lineup is not None and self.lineup.rank == 1
        return self.same_order or first or self.flagged


class Judge:
    def __init__(self, fixed: FixedSettings, groups: Groups, screened: Sequence[SuspectAnswers] = ()) -> None:
        """`screened` are all the suspects that `alpha` holds for together."""
        self.fixed, self.groups, self.screened = fixed, groups, screened
        self.head, self.line_up = head_of(fixed), LineUp(fixed, groups)
        self._consensus = functools.cache(self._consensus_of)
        self._power = functools.cache(self._power_of)
        self._univerifier = functools.cache(self._univerifier_of)

    def numbers(self, suspect: SuspectAnswers) -> Numbers:
        """At the first stage that settles the verdict, or at the last."""
        first = Numbers(replay=self.line_up.replay, weights=self._weight_test(suspect))
        first.output, answers, first.unreadable = self._read(suspect)
        shown = self._shown(suspect, answers, first.output)
        if answers and first.output:
            self._measure_competence(answers, first.output == "embeddings", first)
        for size in self.line_up.sizes:
            found = replace(first)
            self._score(answers, shown, size, found)
            if not self.fixed.has_recipe or self._settled(found, size):
                break
        if found.accuses if self.fixed.has_recipe else found.same_order:
            found.guessed = self._guessed(found.weights)
        return found

    def _settled(self, found: Numbers, size: int) -> bool:
        """Whether more twins could not change the verdict. To stop can only withhold an accusation."""
        if found.proved_by_weights:
            return True
        rank = found.lineup.rank if found.lineup else math.inf
        if size > ranks.EARLY_STAGE + 1 or not self.fixed.early_stage:
            return rank > 1
        # Whatever else is not a plain clearance is left to a full stage, which measures it better.
        doubts = found.flagged or bool(found.deviation and found.deviation.outlier)
        weak = found.lineup is not None and not (found.copy_caught and has_power(found.power))
        return rank > ranks.EARLY_RANK and not (doubts or weak)

    def _weight_test(self, suspect: SuspectAnswers) -> WeightResult | None:
        fixed = self.fixed
        tables = [table for name, table in sorted(suspect.answers.items()) if name.startswith(ORDER)]
        if not tables or suspect.facts.start is None:
            return None
        share = ranks.left_by_line_up(fixed.alpha, fixed.selected_from) if fixed.has_recipe else fixed.alpha
        return WeightResult(
            p_value=min(1.0, fixed.selected_from * order.p_value(tables)),
            alpha=share / max(1, fixed.screened),
            units=sum(map(len, tables)),
            start=suspect.facts.start,
        )

    def _read(self, suspect: SuspectAnswers) -> tuple[Output | None, Tensors, dict[str, str]]:
        heard = {name: value for name, value in suspect.answers.items() if not name.startswith(ORDER)}
        return read(replace(suspect, answers=heard), self.head, self._consensus)

    def _shown(self, suspect: SuspectAnswers, answers: Tensors, output: Output | None) -> Shown | None:
        probes = answers.keys() & {MAIN} if output == "embeddings" else answers.keys() - {TASK, FINGERPRINT}
        if not (self.fixed.has_recipe and probes and output):
            return None
        # A start that the recipe does not declare would show in the weights, so they count only if it is
        # known.
        counted = self.line_up.ranked == "replay" or suspect.facts.start in SECRET_STARTS
        weights = suspect.facts.weights if counted else None
        return Shown({name: answers[name][None] for name in sorted(probes)}, output, weights)

    @functools.cached_property
    def _screened(self) -> list[Shown]:
        readings = ((suspect, self._read(suspect)) for suspect in self.screened)
        return [shown for s, (output, answers, _) in readings if (shown := self._shown(s, answers, output))]

    def _score(self, answers: Tensors, shown: Shown | None, size: int, found: Numbers) -> None:
        line_up, output = self.line_up, found.output
        # The twins of the first full stage say whether the target is an outlier, and set the threshold.
        known = min(size, line_up.sizes[: 1 + self.fixed.early_stage][-1])
        if self.fixed.has_recipe and line_up.ranked == "target":
            found.deviation = line_up.traits(known).deviation()
        if not (answers and output):
            return
        if shown:
            found.lineup, found.scores_finite = line_up.standing(shown, size, self._screened)
        if FINGERPRINT in answers and output != "embeddings":
            found.univerifier = self._univerifier(known).result(answers[FINGERPRINT], output)
        if shown or (found.univerifier and not self.fixed.has_recipe):
            found.copy_caught, found.power = self._power(tuple(shown.answers) if shown else (), output, size)

    def _measure_competence(self, answers: Tensors, embeddings: bool, found: Numbers) -> None:
        enough = TASK in answers and len(answers[TASK]) >= 30
        names = (
            [TASK]
            if enough
            else [name for name in answers if name in (TASK, MAIN)]
            or [name for name in answers if name != FINGERPRINT]
        )
        if not names:
            return
        logits, consensus = (
            torch.cat([answers[n] for n in names]),
            torch.cat([self._consensus(n) for n in names]),
        )
        logits = read_out(logits, consensus) if embeddings else logits
        asked = self.groups(Recorded.SENT).get(TASK)
        labels = self.groups(Recorded.LABELS)[TASK][asked] if enough else None
        found.competence = competence(logits, consensus, labels, self.head)
        if labels is not None:
            found.performance = Performance(
                metric=self.head.metric,
                items=len(labels),
                suspect=self.head.score(logits, labels),
                target=self.head.score(exact_task(self.groups(Recorded.TARGET))[asked], labels),
                chance=self.head.chance(labels),
            )

    def _power_of(
        self, probes: tuple[str, ...], output: Output, size: int
    ) -> tuple[bool | None, tuple[Power, ...]]:
        """Whether a copy is caught, and how many of each kind of theft, had they answered as the suspect
        did."""
        target, trials = self.groups(Recorded.TARGET), self.groups(Recorded.TRIALS)
        counted = competent(trials[TASK], self.groups(Recorded.LABELS)[TASK], self.head, THEFT_SKILL)
        if output == "embeddings":
            if (layers := self.groups(Recorded.EMBEDDINGS).get(LAYER)) is None:
                return None, ()
            target, trials = {LAYER: layers[:1]}, {LAYER: layers[1:]}
        caught = self.caught(trials, probes, output, size) & counted
        hits, totals = (
            Counter(compress(self.fixed.trial_kinds, mask.tolist())) for mask in (caught, counted)
        )
        power = tuple(
            Power(kind, Rate.of(hits[kind], total), kind in self.fixed.student_kinds)
            for kind, total in totals.items()
        )
        return bool(self.caught(target, probes, output, size)[0]), power

    def caught(self, models: Tensors, probes: tuple[str, ...], output: Output, size: int) -> Tensor:
        """[models]: which would not be cleared. They rank member 0 first or, without a recipe, are
        flagged."""
        if not self.fixed.has_recipe:
            detector = self._univerifier(0)
            return detector.odds(models[FINGERPRINT], output) > detector.threshold(output)
        return self.line_up.would_come_first(self.as_heard(models, probes, output), size, output)

    def as_heard(self, models: Tensors, probes: tuple[str, ...], output: Output) -> Tensors:
        """The audit's own models, had they been asked as a suspect is and given that kind of output."""
        if output == "embeddings":
            return {MAIN: models[LAYER]}
        sent = as_sent(models, self.groups)
        return {name: as_output(sent[name].nan_to_num(), output, self.head) for name in probes}

    def _univerifier_of(self, size: int) -> TrainedFingerprint:
        """Its threshold is above all the twins of a line-up of that size."""
        tensors, first = self.groups(Recorded.UNIVERIFIER), self.line_up.sizes[0]
        if size > first:
            later = self.groups(LaterTwins(first, size))[FINGERPRINT]
            tensors = tensors | {"calibration": torch.cat([tensors["calibration"], later])}
        return TrainedFingerprint(tensors, self.head, self.fixed.has_recipe)

    def _guessed(self, weights: WeightResult | None) -> bool:
        fixed = self.fixed
        if fixed.guessable_seed or fixed.fixed_seed:
            return True
        if self.line_up.ranked == "replay" or (not fixed.has_recipe and weights and weights.start == "seed"):
            return False
        return self._found_by_search

    @functools.cached_property
    def _found_by_search(self) -> bool:
        found = bool((self.groups(Recorded.SEARCH)["strength"] >= 1).any())
        return found or (self.fixed.has_recipe and self.line_up.resembles_a_guess())

    def _consensus_of(self, probe: str) -> Tensor:
        if self.fixed.has_recipe:
            return self.line_up.consensus(probe)
        return self.groups(Recorded.TARGET)[probe][0, self.groups(Recorded.SENT)[probe]]
