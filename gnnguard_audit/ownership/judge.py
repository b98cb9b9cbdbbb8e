"""From recorded answers to the numbers that a verdict rests on. No model is run here."""

import functools
from collections import Counter
from dataclasses import dataclass, field
from itertools import compress, pairwise

import torch
from torch import Tensor

from gnnguard_audit.findings.common import Rate
from gnnguard_audit.findings.ownership import LineUpResult, Performance, Power, Ranked, UniverifierResult
from gnnguard_audit.models.boundary import Tensors
from gnnguard_audit.ownership import lineup, typical
from gnnguard_audit.ownership.guard import Guard
from gnnguard_audit.ownership.probes import HIDDEN, LINEAR, MAIN, NORMS, SKETCH, TASK, TRAINED
from gnnguard_audit.ownership.reading import (
    THEFT_SKILL,
    Competence,
    as_output,
    competence,
    competent,
    read,
    read_out,
)
from gnnguard_audit.ownership.record import FINGERPRINT, Groups, Interview, Terms, space_of
from gnnguard_audit.ownership.scores import Scorer
from gnnguard_audit.ownership.start import Replay, replay_of, shares_start
from gnnguard_audit.settings.recipe import Output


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
    oddity: typical.Oddity | None = None  # only where the target itself is ranked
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
    def __init__(self, terms: Terms, groups: Groups) -> None:
        self.terms, self.groups = terms, groups
        self.space = space_of(terms)
        self.sizes = lineup.stages(terms.alpha, terms.selected_from)
        self.members = functools.cache(lambda size: self._members_of(size, self.ranked))
        self.scorer = functools.lru_cache(3)(self._scorer_of)
        self.traits = functools.cache(self._traits_of)
        self._consensus = functools.cache(self._consensus_of)
        self._power = functools.cache(self._power_of)

    @functools.cached_property
    def replay(self) -> Replay | None:
        if not (self.terms.has_recipe and self.terms.has_seed):
            return None
        return replay_of(self.groups, self._members_of(self.sizes[0], "target"))

    @property
    def ranked(self) -> Ranked:
        """The group that stands as member 0. A replay is a twin however the target was really made."""
        return "replay" if self.replay and self.replay.same_run else "target"

    def numbers(self, interview: Interview) -> Numbers:
        found = Numbers(replay=self.replay)
        if self.terms.has_recipe and self.ranked == "target":
            found.oddity = self.traits(self.sizes[0]).oddity()
        found.output, answers, found.unreadable = read(interview, self.space, self._consensus)
        if not answers or (output := found.output) is None:
            return found
        embeddings = output == "embeddings"
        self._measure_competence(answers, embeddings, found)
        probes = sorted(answers.keys() & {LINEAR} if embeddings else answers.keys() - {TASK, FINGERPRINT})
        shown = {name: answers[name][None] for name in probes} if self.terms.has_recipe else {}
        size = self._line_up(shown, output, found) if shown else self.sizes[0]
        if FINGERPRINT in answers and not embeddings:
            found.univerifier = self._guard.result(answers[FINGERPRINT], output)
        if shown or (found.univerifier and not self.terms.has_recipe):
            found.copy_caught, found.power = self._power(tuple(probes), output, size)
        if self.terms.has_recipe and found.accuses(self.terms.alpha):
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
        labels = self.groups("labels")[TASK][self.groups("sent")[TASK]] if enough else None
        found.competence = competence(logits, consensus, labels, self.space)
        if labels is not None:
            found.performance = Performance(
                metric=self.space.metric,
                items=len(labels),
                suspect=self.space.score(logits, labels),
                target=self.space.score(self._as_sent(self.groups("target"))[TASK][0], labels),
                chance=self.space.chance(labels),
            )

    def _line_up(self, answers: Tensors, output: Output, found: Numbers) -> int:
        """Returns the size that it reached."""
        for size in self.sizes:
            scores = self.scores(answers, size, output)[0]
            rank = int(lineup.rank(scores))
            if rank > 1:
                break
        found.p_value = lineup.p_value(rank, size, self.terms.selected_from)
        found.scores_finite = bool(scores.isfinite().all())
        allowance = self.traits(size).allowance() if self.ranked == "target" else None
        shown = scores.nan_to_num(0).tolist()
        found.lineup = LineUpResult(
            target_score=shown[0],
            twin_scores=tuple(shown[1:]),
            rank=rank,
            ranked=self.ranked,
            allowance=allowance,
            second_rank=None if allowance is None else int(lineup.rank(lineup.lowered(scores, allowance))),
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
        if output == "embeddings" and not all(HIDDEN in self.groups(name) for name in ("target", "trials")):
            return None, ()
        trials = self.groups("trials")
        counted = competent(trials[TASK], self.groups("labels")[TASK], self.space, THEFT_SKILL)
        caught = self.caught(trials, probes, output, size) & counted
        hits, totals = (
            Counter(compress(self.terms.trial_kinds, mask.tolist())) for mask in (caught, counted)
        )
        power = tuple(
            Power(kind, Rate.of(hits[kind], total), kind in self.terms.student_kinds)
            for kind, total in totals.items()
        )
        return bool(self.caught(self.groups("target"), probes, output, size)[0]), power

    def caught(self, models: Tensors, probes: tuple[str, ...], output: Output, size: int) -> Tensor:
        """[models]: which would not be cleared. They rank member 0 first or, without a recipe, are flagged.

        Where `alpha` needs more than `size` members, first place has to hold against those too.
        """
        if not self.terms.has_recipe:
            return self._guard.odds(models[FINGERPRINT], output) > self._guard.threshold(output)
        if output == "embeddings":
            answers = {LINEAR: models[HIDDEN]}
        else:
            sent = self._as_sent(models)
            answers = {name: as_output(sent[name].nan_to_num(), output, self.space) for name in probes}
        scores = self.scores(answers, size, output)
        return lineup.rank(lineup.lowered(scores, lineup.rise_of_best(size, self.sizes[-1]))) == 1

    @functools.cached_property
    def _guard(self) -> Guard:
        return Guard(self.groups("guard"), self.space, self.terms.has_recipe)

    @functools.cached_property
    def _guessed(self) -> bool:
        """Of a dozen guesses, one would rank the target first by chance in every eighth audit. So its weights
        have to be like the target's too."""
        if self.terms.guessable_seed or self.terms.fixed_seed:
            return True
        if self.ranked == "replay":
            return False
        if (self.groups("search")["strength"] >= 1).any():
            return True
        guesses = self.groups("guesses")
        first = lineup.rank(self._whole_scorer(self.sizes[0]).scores(guesses)) == 1
        return bool((first & shares_start(guesses, self.members(self.sizes[0]))).any())

    def _whole_scorer(self, size: int) -> Scorer:
        """For the auditor's own models. They cost no queries, so they answer every probe in full."""
        answers, sent = self.members(size), self.groups("sent")
        probes = tuple(sorted(answers.keys() - {TASK, TRAINED, HIDDEN, NORMS, SKETCH}))
        whole = all(len(sent.get(name, ())) == answers[name].shape[1] for name in probes)
        return self.scorer(_Asking(probes, size, as_sent=whole))

    def _members_of(self, size: int, first: Ranked) -> Tensors:
        edges = [1, *(stage for stage in self.sizes if stage <= size)]
        parts = [self.groups(first), *(self.groups(f"twins-{a}-{b}") for a, b in pairwise(edges))]
        return {
            name: torch.cat([p[name] for p in parts]) for name in parts[1] if all(name in p for p in parts)
        }

    def _traits_of(self, size: int) -> typical.Traits:
        novelty = self._whole_scorer(size).novelty()
        return typical.Traits(self.members(size), self.groups("labels")[TRAINED], self.space, novelty)

    def _scorer_of(self, asking: _Asking) -> Scorer:
        members, background = self.members(asking.size), self.groups("background")
        if asking.as_sent:
            members, background = self._as_sent(members), self._as_sent(background)
        return Scorer(members, background, asking.probes, self.space, asking.labels)

    def _as_sent(self, answers: Tensors) -> Tensors:
        sent = self.groups("sent")
        return {
            name: value[:, sent[name]] if name in sent and len(sent[name]) < value.shape[1] else value
            for name, value in answers.items()
        }

    def _consensus_of(self, name: str) -> Tensor:
        """The usual answer. With stages it is the background's: the first stage's members include the
        target and not the later twins, and would break the symmetry between them."""
        if not self.terms.has_recipe:
            return self.groups("target")[name][0, self.groups("sent")[name]]
        twins = self.members(self.sizes[0])[name] if len(self.sizes) == 1 else self.groups("background")[name]
        return twins[:, self.groups("sent")[name]].sort(0).values.nanmean(0)
