"""From recorded answers to the numbers that a verdict rests on. No model is run here."""

import functools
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
    Recorded,
    SuspectAnswers,
    head_of,
)
from gnnguard_audit.ownership.weights import order
from gnnguard_audit.tasks.probes import MAIN, TASK

SECRET_STARTS = ("seed", "declared")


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
    def replayed(self) -> bool:
        return self.replay is not None and self.replay.same_run

    @property
    def accuses(self) -> bool:
        first = self.lineup is not None and self.lineup.rank == 1
        return self.same_order or first or bool(self.univerifier and self.univerifier.flagged)


class Judge:
    def __init__(self, fixed: FixedSettings, groups: Groups, screened: Sequence[SuspectAnswers] = ()) -> None:
        """`screened` are all the suspects that `alpha` holds for together."""
        self.fixed, self.groups, self.screened = fixed, groups, screened
        self.head, self.line_up = head_of(fixed), LineUp(fixed, groups)
        self._consensus = functools.cache(self._consensus_of)
        self._power = functools.cache(self._power_of)

    def numbers(self, suspect: SuspectAnswers) -> Numbers:
        line_up = self.line_up
        found = Numbers(replay=line_up.replay, weights=self._weight_test(suspect))
        if self.fixed.has_recipe and line_up.ranked == "target":
            found.deviation = line_up.traits(line_up.sizes[0]).deviation()
        found.output, answers, found.unreadable = self._read(suspect)
        if answers and found.output:
            self._score_answers(answers, self._shown(suspect, answers, found.output), found.output, found)
        if found.accuses if self.fixed.has_recipe else found.same_order:
            found.guessed = self._guessed(found.weights)
        return found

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

    def _score_answers(self, answers: Tensors, shown: Shown | None, output: Output, found: Numbers) -> None:
        self._measure_competence(answers, output == "embeddings", found)
        size = self.line_up.sizes[0]
        if shown:
            found.lineup, found.scores_finite = self.line_up.standing(shown, self._screened)
            size = len(found.lineup.twin_scores) + 1
        if FINGERPRINT in answers and output != "embeddings":
            found.univerifier = self._univerifier.result(answers[FINGERPRINT], output)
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
        labels = self.groups(Recorded.LABELS)[TASK][self.groups(Recorded.SENT)[TASK]] if enough else None
        found.competence = competence(logits, consensus, labels, self.head)
        if labels is not None:
            found.performance = Performance(
                metric=self.head.metric,
                items=len(labels),
                suspect=self.head.score(logits, labels),
                target=self.head.score(as_sent(self.groups(Recorded.TARGET), self.groups)[TASK][0], labels),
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
            return self._univerifier.odds(models[FINGERPRINT], output) > self._univerifier.threshold(output)
        return self.line_up.would_come_first(self.as_heard(models, probes, output), size, output)

    def as_heard(self, models: Tensors, probes: tuple[str, ...], output: Output) -> Tensors:
        """The audit's own models, had they been asked as a suspect is and given that kind of output."""
        if output == "embeddings":
            return {MAIN: models[LAYER]}
        sent = as_sent(models, self.groups)
        return {name: as_output(sent[name].nan_to_num(), output, self.head) for name in probes}

    @functools.cached_property
    def _univerifier(self) -> TrainedFingerprint:
        return TrainedFingerprint(self.groups(Recorded.UNIVERIFIER), self.head, self.fixed.has_recipe)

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
