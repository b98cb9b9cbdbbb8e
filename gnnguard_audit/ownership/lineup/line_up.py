"""The line-up, from recorded answers: its members, a suspect's scores, and where the target stands."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.outputs import Output
from gnnguard_audit.findings.ownership import LineUpResult, Ranked
from gnnguard_audit.ownership.lineup import ranks, traits
from gnnguard_audit.ownership.lineup.members import HIDDEN, LAYER, NORMS, SKETCH
from gnnguard_audit.ownership.lineup.scores import Scorer, best_of, with_weights
from gnnguard_audit.ownership.lineup.start import Replay, replay_of, shares_start
from gnnguard_audit.ownership.record import (
    FixedSettings,
    Groups,
    Layers,
    Matched,
    Recorded,
    TwinRange,
    head_of,
)
from gnnguard_audit.tasks.probes import MAIN, RANKED, TASK, TRAINED
from gnnguard_audit.tasks.ranking import as_places


@dataclass(frozen=True)
class Shown:
    """What one suspect shows the line-up."""

    answers: Tensors  # [1, items, width] by probe
    output: Output
    weights: str | None = None  # their hash, where they count


@dataclass(frozen=True)
class _Asking:
    """All that a scorer depends on."""

    probes: tuple[str, ...]
    size: int
    output: Output = "logits"  # or what the suspect gives in their place
    as_sent: bool = True  # only the items that the budget allows


class LineUp:
    def __init__(self, fixed: FixedSettings, groups: Groups) -> None:
        self.fixed, self.groups, self.head = fixed, groups, head_of(fixed)
        self.sizes = fixed.sizes
        self.members = functools.cache(lambda size: self._members_of(size, self.ranked))
        self.traits = functools.cache(self._traits_of)
        self._scorer = functools.lru_cache(3)(self._scorer_of)
        self._hub_score = functools.cache(self._hub_score_of)
        self._rivals: dict[int, Tensor] = {}

    @functools.cached_property
    def replay(self) -> Replay | None:
        if not (self.fixed.has_recipe and self.fixed.has_seed):
            return None
        return replay_of(self.groups, self._members_of(self.sizes[0], "target"))

    @property
    def ranked(self) -> Ranked:
        """The group that stands as member 0. A replay is a twin however the target was really made."""
        return "replay" if self.replay and self.replay.same_run else "target"

    def standing(self, shown: Shown, size: int, screened: Sequence[Shown] = ()) -> tuple[LineUpResult, bool]:
        """Also whether every member has a score."""
        by_answers, scores = self._scores_of(shown, size)
        rank = int(ranks.rank(scores))
        twins = self._rivals_of(screened, size) if rank == 1 and screened else scores[1:]

        def place(own: Tensor) -> int:
            return int(ranks.rank(torch.cat([own[:1], twins])))

        allowance = self.traits(size).allowance() if self.ranked == "target" else None
        listed, finite = scores.nan_to_num(0).tolist(), bool(scores.isfinite().all())
        result = LineUpResult(
            target_score=listed[0],
            twin_scores=tuple(listed[1:]),
            rank=rank,
            p_value=ranks.p_value(place(scores), size, self.fixed.selected_from),
            ranked=self.ranked,
            allowance=allowance,
            second_rank=None if allowance is None else place(ranks.lowered(scores, allowance)),
            answers_rank=None if scores is by_answers else int(ranks.rank(by_answers)),
            screened_rank=place(scores) if rank == 1 and screened else None,
            hub_score=self.hub_score(shown.answers, size, shown.output) if rank == 1 else None,
            distance=self._distance(shown, scores) if finite else None,
        )
        return result, finite

    def scores(self, answers: Tensors, size: int, output: Output = "logits") -> Tensor:
        """[suspects, members]"""
        scorer = self._scorer(_asking(answers, size, output))
        scores = (
            scorer.embedding_scores(list(answers[MAIN])) if output == "embeddings" else scorer.scores(answers)
        )
        return scores - self._discounts(size)

    def would_come_first(self, answers: Tensors, size: int, output: Output) -> Tensor:
        """[suspects]. Where `alpha` needs more than `size` members, first place has to hold against those
        too."""
        scores = self.scores(answers, size, output)
        return ranks.rank(ranks.lowered(scores, ranks.rise_of_best(size, self.fixed.stages[-1]))) == 1

    def hub_score(self, answers: Tensors, size: int, output: Output) -> float | None:
        """What a suspect that answers in this way has to pass, if honest models tend to point to the
        target."""
        return self._hub_score(_asking(answers, size, output))

    def _hub_score_of(self, asking: _Asking) -> float | None:
        if asking.output != "embeddings":
            honest = self._scorer(asking).honest_scores - self._discounts(asking.size)
        elif (layers := self.groups(Recorded.HONEST_EMBEDDINGS).get(LAYER)) is not None:
            honest = self.scores({MAIN: layers}, asking.size, asking.output)
        else:
            return None
        return ranks.hub_score(honest, self.fixed.alpha)

    def resembles_a_guess(self) -> bool:
        """Of a dozen guesses, one would rank the target first by chance in every eighth audit. So its weights
        have to be like the target's too."""
        guesses = self.groups(Recorded.GUESSES)
        first = ranks.rank(self._whole_scorer(self.sizes[0]).scores(guesses)) == 1
        return bool((first & shares_start(guesses, self.members(self.sizes[0]))).any())

    def consensus(self, probe: str) -> Tensor:
        """The usual answer. With stages it is the background's: the first stage's members include the
        target and not the later twins, and would break the symmetry between them."""
        runs = (
            self.members(self.sizes[0]) if len(self.fixed.stages) == 1 else self.groups(Recorded.BACKGROUND)
        )
        answers = runs[probe][:, self.groups(Recorded.SENT)[probe]]
        return (as_places(answers) if probe == RANKED else answers).sort(0).values.nanmean(0)

    def _scores_of(self, shown: Shown, size: int) -> tuple[Tensor, Tensor]:
        """By its answers, and with its weights too."""
        scores = self.scores(shown.answers, size, shown.output)[0]
        matched = self._matched(shown, size)
        return scores, with_weights(scores, matched["likeness"]) if matched else scores

    def _matched(self, shown: Shown, size: int) -> Tensors:
        return self.groups(Matched(shown.weights, self.ranked, size)) if shown.weights else {}

    def _distance(self, shown: Shown, scores: Tensor) -> float:
        """How far the target stands from its twins. It describes the evidence, and decides nothing.

        A score is standardised over all the members, so it cannot pass the root of their number, and a copy
        among 20 twins would look weaker than a student among 100. For first place, the twins alone set the
        scale of each group.
        """
        size, distance = len(scores), float(ranks.against_twins(scores)[0])
        if ranks.rank(scores) > 1 or shown.output == "embeddings":
            return distance
        scorer = self._scorer(_asking(shown.answers, size, shown.output))
        groups = {name: own[0] for name, own in scorer.group_scores(shown.answers).items()}
        groups |= {
            name: ranks.standardised(own[None].double())[0]
            for name, own in self._matched(shown, size).items()
        }
        uncapped = best_of({name: ranks.against_twins(own) for name, own in groups.items()})
        return max(distance, float(ranks.against_twins(uncapped - self._discounts(size))[0]))

    def _rivals_of(self, screened: Sequence[Shown], size: int) -> Tensor:
        """Each twin's best score with any suspect. The target's best with any honest one is exchangeable with
        those twins', however many of the others are thefts."""
        if size not in self._rivals:
            self._rivals[size] = torch.stack([self._scores_of(each, size)[1][1:] for each in screened]).amax(
                0
            )
        return self._rivals[size]

    def _discounts(self, size: int) -> Tensor | float:
        return self.traits(size).discounts() if self.ranked == "target" else 0.0

    def _whole_scorer(self, size: int) -> Scorer:
        """For the auditor's own models. They cost no queries, so they answer every probe in full."""
        answers, sent = self.members(size), self.groups(Recorded.SENT)
        probes = tuple(sorted(answers.keys() - {TASK, TRAINED, RANKED, HIDDEN, NORMS, SKETCH}))
        whole = all(len(sent.get(name, ())) == answers[name].shape[1] for name in probes)
        return self._scorer(_Asking(probes, size, as_sent=whole))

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
            members, background = (as_sent(side, self.groups) for side in (members, background))
        if asking.output == "embeddings":
            members = members | self.groups(Layers(self.ranked, asking.size))
        return Scorer(members, background, asking.probes, self.head, asking.output == "labels")


def as_sent(answers: Tensors, groups: Groups) -> Tensors:
    sent = groups(Recorded.SENT)
    return {
        name: value[:, sent[name]] if name in sent and len(sent[name]) < value.shape[1] else value
        for name, value in answers.items()
    }


def _asking(answers: Tensors, size: int, output: Output) -> _Asking:
    return _Asking(tuple(sorted(answers)), size, output if output in ("labels", "embeddings") else "logits")
