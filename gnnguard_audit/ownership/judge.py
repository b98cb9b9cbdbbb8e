"""From recorded answers to the numbers that a verdict rests on. No model is run here."""

import functools
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

import torch
from torch import Tensor

from gnnguard_audit.findings.common import Rate
from gnnguard_audit.findings.ownership import LineUpResult, Performance, Power, UniverifierResult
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
from gnnguard_audit.settings.recipe import Output

# In standard deviations of the likeness between runs from different seeds.
SAME_SEED = 4.0
# A replay this like the target is the same run, up to the rounding of another machine.
SAME_RUN = 0.8


@dataclass(frozen=True)
class Replay:
    first: bool  # the replay ranks the target first
    likeness: float  # the cosine between its departure from the twins' mean and the target's
    resembled: bool  # the suspect ranks the replay first, in the target's place

    @property
    def shows_direction(self) -> bool:
        return self.first and self.resembled and self.likeness >= SAME_RUN


@dataclass(kw_only=True)
class Numbers:
    """None stands for what could not be measured."""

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
    oddity: typical.Oddity | None = None
    guessed: bool | None = None  # measured only where there is an accusation, as is the replay
    replay: Replay | None = None

    def accuses(self, alpha: float) -> bool:
        return (self.p_value or 1) <= alpha or bool(self.univerifier and self.univerifier.flagged)


@dataclass(frozen=True)
class _Asking:
    """All that a scorer depends on."""

    probes: tuple[str, ...]
    size: int
    labels: bool = False  # the suspect gives nothing more
    as_sent: bool = True  # only the items that the budget allows
    first: str = "target"  # the group that stands as member 0


class Judge:
    def __init__(self, terms: Terms, groups: Groups) -> None:
        self.terms, self.groups = terms, groups
        self.space = space_of(terms)
        self.sizes = lineup.stages(terms.alpha, terms.selected_from)
        self.members = functools.cache(self._members_of)
        self.scorer = functools.lru_cache(3)(self._scorer_of)
        self.traits = functools.cache(self._traits_of)
        self._consensus = functools.cache(self._consensus_of)
        self._power = functools.cache(self._power_of)

    def numbers(self, interview: Interview) -> Numbers:
        found = Numbers(oddity=self.traits(self.sizes[0]).oddity() if self.terms.has_recipe else None)
        found.output, answers, found.unreadable = read(interview, self.space, self._consensus)
        if not answers or (output := found.output) is None:
            return found
        embeddings = output == "embeddings"
        self._measure_competence(answers, embeddings, found)
        probes = sorted(answers.keys() & {LINEAR} if embeddings else answers.keys() - {TASK, FINGERPRINT})
        shown = {name: answers[name][None] for name in probes} if self.terms.has_recipe else {}
        if shown:
            self._line_up(shown, output, found)
        if FINGERPRINT in answers and not embeddings:
            found.univerifier = self._guard.result(answers[FINGERPRINT], output)
        if shown or (found.univerifier and not self.terms.has_recipe):
            found.copy_caught, found.power = self._power(tuple(probes), output)
        if self.terms.has_recipe and found.accuses(self.terms.alpha):
            found.guessed = self._guessed
            found.replay = self._replay(shown, output) if self.terms.has_seed else None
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

    def _line_up(self, answers: Tensors, output: Output, found: Numbers) -> None:
        for size in self.sizes:
            scores = self.scores(answers, size, output)[0]
            rank = int(lineup.rank(scores))
            if rank > 1:
                break
        found.p_value = lineup.p_value(rank, size, self.terms.selected_from)
        found.scores_finite = bool(scores.isfinite().all())
        shown = scores.nan_to_num(0).tolist()
        found.lineup = LineUpResult(target_score=shown[0], twin_scores=tuple(shown[1:]), rank=rank)

    def scores(self, answers: Tensors, size: int, output: Output = "logits", first: str = "target") -> Tensor:
        """[suspects, members] in a line-up whose member 0 is the group `first`."""
        scorer = self.scorer(_Asking(tuple(sorted(answers)), size, labels=output == "labels", first=first))
        scores = (
            scorer.embedding_scores(list(answers[LINEAR]))
            if output == "embeddings"
            else scorer.scores(answers)
        )
        return scores - self.traits(size).discounts()

    def _power_of(self, probes: tuple[str, ...], output: Output) -> tuple[bool | None, tuple[Power, ...]]:
        """Whether a copy is caught, and how many of each kind of theft, had they answered as the suspect
        did."""
        if output == "embeddings" and not all(HIDDEN in self.groups(name) for name in ("target", "trials")):
            return None, ()
        trials = self.groups("trials")
        counted = competent(trials[TASK], self.groups("labels")[TASK], self.space, THEFT_SKILL).tolist()
        kinds = [kind for kind, ok in zip(self.terms.trial_kinds, counted, strict=True) if ok]
        outcomes = [
            hit for hit, ok in zip(self.caught(trials, probes, output).tolist(), counted, strict=True) if ok
        ]
        hits, totals = Counter(kind for kind, hit in zip(kinds, outcomes, strict=True) if hit), Counter(kinds)
        power = tuple(Power(kind, Rate.of(hits[kind], total)) for kind, total in totals.items())
        return bool(self.caught(self.groups("target"), probes, output)[0]), power

    def caught(self, models: Tensors, probes: tuple[str, ...], output: Output) -> Tensor:
        """[models]: which rank the target first in the first stage or, without a recipe, are flagged."""
        if not self.terms.has_recipe:
            return self._guard.odds(models[FINGERPRINT], output) > self._guard.threshold(output)
        if output == "embeddings":
            answers = {LINEAR: models[HIDDEN]}
        else:
            sent = self._as_sent(models)
            answers = {name: as_output(sent[name].nan_to_num(), output, self.space) for name in probes}
        return lineup.rank(self.scores(answers, self.sizes[0], output)) == 1

    @functools.cached_property
    def _guard(self) -> Guard:
        return Guard(self.groups("guard"), self.space, self.terms.has_recipe)

    @functools.cached_property
    def _guessed(self) -> bool:
        """Ranking the target first is not enough: of a dozen guesses, one would by chance in every eighth
        audit. A run from the same seed also has weights like the target's, unit for unit."""
        first = lineup.rank(self._own_scores("guesses")) == 1
        weights, guesses = self.members(self.sizes[0])[SKETCH], self.groups("guesses")[SKETCH]
        likeness = _likeness(guesses, weights)
        return bool((first & (likeness[:, 0] > SAME_SEED * likeness[:, 1:].std())).any())

    def _replay(self, answers: Tensors, output: Output) -> Replay:
        """An accuser could mix a little of the suspect into a true run, and its replay would still be very
        like the target. So the suspect has to single out the replay as well."""
        size = self.sizes[0]
        first = bool((lineup.rank(self._own_scores("replay")) == 1).any())
        resembled = bool(answers) and int(lineup.rank(self.scores(answers, size, output, "replay"))) == 1
        return Replay(first, float(self._replay_likeness.max()), resembled)

    @functools.cached_property
    def _replay_likeness(self) -> Tensor:
        return _likeness(self.groups("replay")[MAIN], self.members(self.sizes[0])[MAIN])[:, 0]

    def _own_scores(self, group: str) -> Tensor:
        """The auditor's own models cost no queries, so they answer every probe in full."""
        answers, sent = self.groups(group), self.groups("sent")
        probes = tuple(sorted(answers.keys() - {TASK, TRAINED, HIDDEN, NORMS, SKETCH}))
        whole = all(len(sent.get(name, ())) == answers[name].shape[1] for name in probes)
        return self.scorer(_Asking(probes, self.sizes[0], as_sent=whole)).scores(answers)

    def _members_of(self, size: int, first: str = "target") -> Tensors:
        edges = [1, *(stage for stage in self.sizes if stage <= size)]
        best = int(self._replay_likeness.argmax()) if first == "replay" else 0
        parts = [{name: value[best : best + 1] for name, value in self.groups(first).items()}]
        parts += [self.groups(f"twins-{start}-{stop}") for start, stop in pairwise(edges)]
        return {
            name: torch.cat([p[name] for p in parts]) for name in parts[1] if all(name in p for p in parts)
        }

    def _traits_of(self, size: int) -> typical.Traits:
        return typical.Traits(self.members(size), self.groups("labels")[TRAINED], self.space)

    def _scorer_of(self, asking: _Asking) -> Scorer:
        size, first = asking.size, asking.first
        members = self.members(size) if first == "target" else self._members_of(size, first)
        background = self.groups("background")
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


def _likeness(runs: Tensor, members: Tensor) -> Tensor:
    """[runs, members] cosines between departures from the members' mean."""
    mean = members.nanmean(0)
    own, theirs = (
        torch.nn.functional.normalize((side - mean).nan_to_num().flatten(1)) for side in (runs, members)
    )
    return own @ theirs.T
