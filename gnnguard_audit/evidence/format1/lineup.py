"""The reference side of a bundle: the target, which is member 0, among its twins."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.evidence.format1.outliers import oddities
from gnnguard_audit.evidence.format1.scores import Scorer
from gnnguard_audit.evidence.format1.spaces import SPACES, Tensors

ALLOWED_ODDITY = 1.5


@dataclass(frozen=True, kw_only=True)
class Terms:
    space: str
    width: int
    alpha: float
    has_recipe: bool
    has_seed: bool
    private_recipe: bool
    selected_from: int
    trial_kinds: tuple[str, ...]


def rank(scores: Tensor) -> Tensor:
    """The target's, from 1. Ties and NaN count against it."""
    return 1 + (~(scores[..., 1:] < scores[..., :1])).sum(-1)


class LineUp:
    def __init__(self, terms: Terms, groups: Callable[[str], Tensors]) -> None:
        self.terms, self.groups, self.space = terms, groups, SPACES[terms.space](terms.width)
        last = math.ceil(terms.selected_from / Fraction(str(terms.alpha)))
        self.sizes = [min(100, last)]
        while self.sizes[-1] < last:
            self.sizes.append(min(4 * self.sizes[-1], last))
        self.members, self.oddities = functools.cache(self._members), functools.cache(self._oddities)
        self.consensus, self.scorer = functools.cache(self._consensus), functools.lru_cache(3)(self._scorer)

    def scores(self, answers: Tensors, size: int, output: str, first: str = "target") -> Tensor:
        """[suspects, members] in a line-up whose member 0 is the group `first`."""
        scorer = self.scorer(tuple(sorted(answers)), size, output == "labels", True, first)
        scores = (
            scorer.embedding_scores(answers["linear"]) if output == "embeddings" else scorer.scores(answers)
        )
        return scores - 3.0 * (self.oddities(size).clamp(0.7, ALLOWED_ODDITY) - 0.7).round(decimals=4)

    def as_sent(self, answers: Tensors) -> Tensors:
        sent = self.groups("sent")
        return {
            name: value[:, sent[name]] if name in sent and len(sent[name]) < value.shape[1] else value
            for name, value in answers.items()
        }

    @functools.cached_property
    def guessed(self) -> bool:
        """Whether a run from a common seed ranks the target first, and has weights like its own."""
        likeness = self._likeness("guesses", "sketch")
        return bool((self._rank_first("guesses") & (likeness[:, 0] > 4.0 * likeness[:, 1:].std())).any())

    def replays(self, answers: Tensors, output: str) -> bool | None:
        """None where the replay gives the target only in part, or the suspect does not single it out."""
        if not self._rank_first("replay").any():
            return False
        resembled = answers and rank(self.scores(answers, self.sizes[0], output, "replay")) == 1
        return True if resembled and float(self._likeness("replay", "graph")[:, 0].max()) >= 0.8 else None

    def _likeness(self, group: str, name: str) -> Tensor:
        """[runs, members] cosines between departures from the members' mean."""
        sides = self.groups(group)[name], self.members(self.sizes[0])[name]
        own, theirs = (F.normalize((side - sides[1].nanmean(0)).nan_to_num().flatten(1)) for side in sides)
        return own @ theirs.T

    def _rank_first(self, group: str) -> Tensor:
        """The auditor's own models answer every probe in full."""
        answers, sent = self.groups(group), self.groups("sent")
        probes = tuple(sorted(answers.keys() - {"task", "trained", "hidden", "norms", "sketch"}))
        whole = all(len(sent.get(name, ())) == answers[name].shape[1] for name in probes)
        return rank(self.scorer(probes, self.sizes[0], False, whole, "target").scores(answers)) == 1

    def _members(self, size: int, first: str = "target") -> Tensors:
        edges = [1, *(stage for stage in self.sizes if stage <= size)]
        best = int(self._likeness("replay", "graph")[:, 0].argmax()) if first == "replay" else 0
        parts = [{name: value[best : best + 1] for name, value in self.groups(first).items()}]
        parts += [self.groups(f"twins-{start}-{stop}") for start, stop in pairwise(edges)]
        names = [name for name in parts[1] if all(name in part for part in parts)]
        return {name: torch.cat([part[name] for part in parts]) for name in names}

    def _oddities(self, size: int) -> Tensor:
        return oddities(self.members(size), self.groups("labels")["trained"], self.space)

    def _scorer(self, probes: tuple[str, ...], size: int, labels: bool, as_sent: bool, first: str) -> Scorer:
        members, background = self._members(size, first), self.groups("background")
        if as_sent:
            members, background = self.as_sent(members), self.as_sent(background)
        return Scorer(members, background, probes, self.space, labels)

    def _consensus(self, name: str) -> Tensor:
        sent = self.groups("sent")[name]
        if not self.terms.has_recipe:
            return self.groups("target")[name][0, sent]
        models = self.members(self.sizes[0]) if len(self.sizes) == 1 else self.groups("background")
        return models[name][:, sent].sort(0).values.nanmean(0)
