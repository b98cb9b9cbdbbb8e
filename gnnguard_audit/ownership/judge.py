"""From recorded answers to the numbers that a verdict rests on. No model is run here."""

import functools
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import compress, pairwise

import torch
from torch import Tensor

from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.outputs import Output
from gnnguard_audit.findings.common import Rate
from gnnguard_audit.findings.ownership import LineUpResult, Performance, Power, Ranked, UniverifierResult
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
from gnnguard_audit.ownership.lineup.members import HIDDEN, NORMS, SKETCH
from gnnguard_audit.ownership.lineup.scores import Scorer, with_weights
from gnnguard_audit.ownership.lineup.start import Replay, likeness, replay_of, shares_start
from gnnguard_audit.ownership.record import (
    FINGERPRINT,
    FixedSettings,
    Groups,
    Recorded,
    SuspectAnswers,
    TwinRange,
    head_of,
)
from gnnguard_audit.tasks.probes import LINEAR, MAIN, RANKED, TASK, TRAINED
from gnnguard_audit.tasks.ranking import as_places


@dataclass(kw_only=True)
class Numbers:
    """None stands for what could not be measured, or did not need to be."""

    output: Output | None = None
    unreadable: dict[str, str] = field(default_factory=dict)  # by probe: why its answers were left out
    competence: Competence | None = None
    performance: Performance | None = None
    lineup: LineUpResult | None = None
    p_value: float | None = None
    scores_finite: bool = True
    univerifier: UniverifierResult | None = None
    copy_caught: bool | None = None
    power: tuple[Power, ...] = ()
    replay: Replay | None = None
    deviation: traits.Deviation | None = None  # only where the target itself is ranked
    guessed: bool | None = None  # only where there is an accusation

    def accuses(self, alpha: float) -> bool:
        return (self.p_value or 1) <= alpha or bool(self.univerifier and self.univerifier.flagged)


@dataclass(frozen=True)
class _Asking:
    """All that a scorer depends on."""

    probes: tuple[str, ...]
    size: int
    labels: bool = False  # the suspect gives nothing more
    as_sent: bool = True  # only the items that the budget allows


class Judge:
    def __init__(self, fixed: FixedSettings, groups: Groups) -> None:
        self.fixed, self.groups = fixed, groups
        self.head = head_of(fixed)
        self.sizes = ranks.stages(fixed.alpha, fixed.selected_from)
        self.members = functools.cache(lambda size: self._members_of(size, self.ranked))
        self.scorer = functools.lru_cache(3)(self._scorer_of)
        self.traits = functools.cache(self._traits_of)
        self._consensus = functools.cache(self._consensus_of)
        self._power = functools.cache(self._power_of)

    @functools.cached_property
    def replay(self) -> Replay | None:
        if not (self.fixed.has_recipe and self.fixed.has_seed):
            return None
        return replay_of(self.groups, self._members_of(self.sizes[0], "target"))

    @property
    def ranked(self) -> Ranked:
        """The group that stands as member 0. A replay is a twin however the target was really made."""
        return "replay" if self.replay and self.replay.same_run else "target"

    def numbers(self, suspect: SuspectAnswers) -> Numbers:
        found = Numbers(replay=self.replay)
        if self.fixed.has_recipe and self.ranked == "target":
            found.deviation = self.traits(self.sizes[0]).deviation()
        heard = {name: value for name, value in suspect.answers.items() if name != SKETCH}
        found.output, answers, found.unreadable = read(
            replace(suspect, answers=heard), self.head, self._consensus
        )
        if not answers or (output := found.output) is None:
            return found
        embeddings = output == "embeddings"
        self._measure_competence(answers, embeddings, found)
        probes = sorted(answers.keys() & {LINEAR} if embeddings else answers.keys() - {TASK, FINGERPRINT})
        shown = {name: answers[name][None] for name in probes} if self.fixed.has_recipe else {}
        size = self._line_up(shown, suspect.answers.get(SKETCH), output, found) if shown else self.sizes[0]
        if FINGERPRINT in answers and not embeddings:
            found.univerifier = self._univerifier.result(answers[FINGERPRINT], output)
        if shown or (found.univerifier and not self.fixed.has_recipe):
            found.copy_caught, found.power = self._power(tuple(probes), output, size)
        if self.fixed.has_recipe and found.accuses(self.fixed.alpha):
            found.guessed = self._guessed
        return found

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
                target=self.head.score(self._as_sent(self.groups(Recorded.TARGET))[TASK][0], labels),
                chance=self.head.chance(labels),
            )

    def _line_up(self, answers: Tensors, sketch: Tensor | None, output: Output, found: Numbers) -> int:
        """Returns the size that it reached."""
        for size in self.sizes:
            scores = self.scores(answers, size, output)[0]
            # Only beside a replay: a start that the recipe does not declare would show in the weights too.
            if sketch is not None and self.ranked == "replay":
                scores = with_weights(scores, likeness(sketch[None], self.members(size)[SKETCH])[0])
            rank = int(ranks.rank(scores))
            if rank > 1:
                break
        found.p_value = ranks.p_value(rank, size, self.fixed.selected_from)
        found.scores_finite = bool(scores.isfinite().all())
        allowance = self.traits(size).allowance() if self.ranked == "target" else None
        shown = scores.nan_to_num(0).tolist()
        found.lineup = LineUpResult(
            target_score=shown[0],
            twin_scores=tuple(shown[1:]),
            rank=rank,
            ranked=self.ranked,
            allowance=allowance,
            second_rank=None if allowance is None else int(ranks.rank(ranks.lowered(scores, allowance))),
        )
        return size

    def scores(self, answers: Tensors, size: int, output: Output = "logits") -> Tensor:
        """[suspects, members]"""
        scorer = self.scorer(_Asking(tuple(sorted(answers)), size, labels=output == "labels"))
        scores = (
            scorer.embedding_scores(list(answers[LINEAR]))
            if output == "embeddings"
            else scorer.scores(answers)
        )
        return scores - self.traits(size).discounts() if self.ranked == "target" else scores

    def _power_of(
        self, probes: tuple[str, ...], output: Output, size: int
    ) -> tuple[bool | None, tuple[Power, ...]]:
        """Whether a copy is caught, and how many of each kind of theft, had they answered as the suspect
        did."""
        if output == "embeddings" and not all(
            HIDDEN in self.groups(name) for name in (Recorded.TARGET, Recorded.TRIALS)
        ):
            return None, ()
        trials = self.groups(Recorded.TRIALS)
        counted = competent(trials[TASK], self.groups(Recorded.LABELS)[TASK], self.head, THEFT_SKILL)
        caught = self.caught(trials, probes, output, size) & counted
        hits, totals = (
            Counter(compress(self.fixed.trial_kinds, mask.tolist())) for mask in (caught, counted)
        )
        power = tuple(
            Power(kind, Rate.of(hits[kind], total), kind in self.fixed.student_kinds)
            for kind, total in totals.items()
        )
        return bool(self.caught(self.groups(Recorded.TARGET), probes, output, size)[0]), power

    def caught(self, models: Tensors, probes: tuple[str, ...], output: Output, size: int) -> Tensor:
        """[models]: which would not be cleared. They rank member 0 first or, without a recipe, are flagged.

        Where `alpha` needs more than `size` members, first place has to hold against those too.
        """
        if not self.fixed.has_recipe:
            return self._univerifier.odds(models[FINGERPRINT], output) > self._univerifier.threshold(output)
        if output == "embeddings":
            answers = {LINEAR: models[HIDDEN]}
        else:
            sent = self._as_sent(models)
            answers = {name: as_output(sent[name].nan_to_num(), output, self.head) for name in probes}
        scores = self.scores(answers, size, output)
        return ranks.rank(ranks.lowered(scores, ranks.rise_of_best(size, self.sizes[-1]))) == 1

    @functools.cached_property
    def _univerifier(self) -> TrainedFingerprint:
        return TrainedFingerprint(self.groups(Recorded.UNIVERIFIER), self.head, self.fixed.has_recipe)

    @functools.cached_property
    def _guessed(self) -> bool:
        """Of a dozen guesses, one would rank the target first by chance in every eighth audit. So its weights
        have to be like the target's too."""
        if self.fixed.guessable_seed or self.fixed.fixed_seed:
            return True
        if self.ranked == "replay":
            return False
        if (self.groups(Recorded.SEARCH)["strength"] >= 1).any():
            return True
        guesses = self.groups(Recorded.GUESSES)
        first = ranks.rank(self._whole_scorer(self.sizes[0]).scores(guesses)) == 1
        return bool((first & shares_start(guesses, self.members(self.sizes[0]))).any())

    def _whole_scorer(self, size: int) -> Scorer:
        """For the auditor's own models. They cost no queries, so they answer every probe in full."""
        answers, sent = self.members(size), self.groups(Recorded.SENT)
        probes = tuple(sorted(answers.keys() - {TASK, TRAINED, RANKED, HIDDEN, NORMS, SKETCH}))
        whole = all(len(sent.get(name, ())) == answers[name].shape[1] for name in probes)
        return self.scorer(_Asking(probes, size, as_sent=whole))

    def _members_of(self, size: int, first: Ranked) -> Tensors:
        edges = [1, *(stage for stage in self.sizes if stage <= size)]
        parts = [self.groups(Recorded(first)), *(self.groups(TwinRange(*ends)) for ends in pairwise(edges))]
        return {
            name: torch.cat([p[name] for p in parts]) for name in parts[1] if all(name in p for p in parts)
        }

    def _traits_of(self, size: int) -> traits.MemberTraits:
        novelty = self._whole_scorer(size).novelty()
        return traits.MemberTraits(
            self.members(size), self.groups(Recorded.LABELS)[TRAINED], self.head, novelty
        )

    def _scorer_of(self, asking: _Asking) -> Scorer:
        members, background = self.members(asking.size), self.groups(Recorded.BACKGROUND)
        if asking.as_sent:
            members, background = self._as_sent(members), self._as_sent(background)
        return Scorer(members, background, asking.probes, self.head, asking.labels)

    def _as_sent(self, answers: Tensors) -> Tensors:
        sent = self.groups(Recorded.SENT)
        return {
            name: value[:, sent[name]] if name in sent and len(sent[name]) < value.shape[1] else value
            for name, value in answers.items()
        }

    def _consensus_of(self, name: str) -> Tensor:
        """The usual answer. With stages it is the background's: the first stage's members include the
        target and not the later twins, and would break the symmetry between them."""
        if not self.fixed.has_recipe:
            return self.groups(Recorded.TARGET)[name][0, self.groups(Recorded.SENT)[name]]
        twins = (
            self.members(self.sizes[0])[name]
            if len(self.sizes) == 1
            else self.groups(Recorded.BACKGROUND)[name]
        )
        twins = twins[:, self.groups(Recorded.SENT)[name]]
        return (as_places(twins) if name == RANKED else twins).sort(0).values.nanmean(0)
