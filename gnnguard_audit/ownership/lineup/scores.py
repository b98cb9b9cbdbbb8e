"""How much a suspect resembles each member of the line-up.

Nothing here is told which member is the target. The members are also put in an order that follows from
their answers, so that not even rounding depends on the order in which they were given.
"""

from collections.abc import Sequence
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.core.hashing import digest
from gnnguard_audit.core.heads import Head
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.ownership.answers import as_output
from gnnguard_audit.ownership.lineup.embeddings import (
    HiddenLayers,
    orthonormal,
    overlap_scores,
    residual_scores,
)
from gnnguard_audit.ownership.lineup.members import HIDDEN, LAYER, TEACHER
from gnnguard_audit.ownership.lineup.ranks import standardised
from gnnguard_audit.ownership.lineup.regression import Deviations, JointRegression, forms
from gnnguard_audit.ownership.lineup.students import Lessons, StudentFilter, student_filters
from gnnguard_audit.tasks.probes import ANCHORS, FRAGMENTS, GRID, LINEAR, MAIN, RANKED, SYNTHETIC, THINNED
from gnnguard_audit.tasks.ranking import as_places

# Of an item's variance, as a share of the mean. A label says nothing on items where all the members agree.
FLOOR, LABEL_FLOOR = 0.1, 3.0
# A theft shows where the thief asked, and elsewhere it may be noise. So each group of probes, with their
# weights, is scored on its own.
GROUPS = (
    {MAIN: 3.0, GRID: 1.0},
    {THINNED: 1.0, FRAGMENTS: 1.0},
    {SYNTHETIC: 1.0},
    {LINEAR: 1.0},
    {RANKED: 1.0},
)
# What a group's regression adds to the students' filters, which count 1 together, in the real data's score.
BESIDE_FILTERS = {MAIN: 0.4, THINNED: 0.2}
# Most thefts show on the real data, so the other groups have to be this much clearer.
HANDICAP = 1.0


class Scorer:
    """Each value of `members` and `background` is [models, items, width] logits on one probe.

    `labels` is for suspects that give nothing more. The background then does the same.
    """

    def __init__(
        self, members: Tensors, background: Tensors, probes: Sequence[str], head: Head, labels: bool = False
    ) -> None:
        names = sorted({*probes, *({LAYER, HIDDEN} if LINEAR in probes else {LAYER}) & members.keys()})
        count = len(members[names[0]])
        keys = [digest([members[name][i] for name in names]) for i in range(count)]
        finite = _finite(members, probes)
        distinct = sorted({key for key, ok in zip(keys, finite, strict=True) if ok})
        # Identical members share one score, so they tie. One that gives NaN has none.
        self.place = torch.tensor([distinct.index(key) if key in distinct else -1 for key in keys])
        order = torch.tensor([keys.index(key) for key in distinct], dtype=torch.long)
        self.count, self.head, self.labels, self.probes = len(distinct), head, labels, probes
        self.members = {name: members[name][order] for name in names}
        self._lessons = lambda name: Lessons.among(background[name], background[TEACHER])
        usable = _finite(background, probes)
        self.background = {name: background[name][usable] for name in probes}
        if labels:
            self.background = {name: as_output(a, "labels", head) for name, a in self.background.items()}
        if RANKED in probes:
            self.members[RANKED] = as_places(self.members[RANKED])
            self.background[RANKED] = as_places(self.background[RANKED])

    def scores(self, answers: Tensors) -> Tensor:
        """[suspects, members] from the suspects' logits."""
        if self.count < 2:
            return self._placed(torch.zeros(len(next(iter(answers.values()))), self.count))
        return self._combined(self._regressed(answers), answers)

    def group_scores(self, answers: Tensors) -> Tensors:
        """What `scores` combines: [suspects, members] for each group of probes."""
        groups = self._completed(self._regressed(answers), answers)
        return {name: self._placed(scores) for name, scores in groups.items()}

    @cached_property
    def honest_scores(self) -> Tensor:
        """[background, members]: each of the audit's own honest models as a suspect."""
        if self.count < 2:
            return self.scores(self.background)
        return self._combined({name: r.honest for name, r in self._regressions.items()}, self.background)

    def novelty(self) -> Tensor:
        """[members]: how much of each one's departure no other model explains, on a logarithmic scale.

        It is this part that a suspect's score rests on. A slip in the recipe adds to it.
        """
        models = {name: torch.cat([self.members[name], others]) for name, others in self.background.items()}
        parts = [regression.novelty(models, self.count) for regression in self._regressions.values()]
        return self._placed(torch.cat(parts or [torch.zeros(1, self.count)]).mean(0, keepdim=True))[0]

    def embedding_scores(self, embeddings: Sequence[Tensor]) -> Tensor:
        """[suspects, members] from [items, any width] embeddings of the real data."""
        if self.count < 2:
            return self._placed(torch.zeros(len(embeddings), self.count))
        scores = residual_scores(embeddings, self.members[MAIN], self._lessons(MAIN), self.head)
        if LAYER in self.members:
            overlap = overlap_scores(embeddings, self.members[LAYER])
            scores = _soft_maximum([standardised(scores + overlap / 2), overlap - HANDICAP / 2])
        return self._placed(scores)

    def _regressed(self, answers: Tensors) -> Tensors:
        return {name: regression.scores(answers) for name, regression in self._regressions.items()}

    def _combined(self, groups: Tensors, answers: Tensors) -> Tensor:
        return self._placed(best_of(self._completed(groups, answers)))

    def _completed(self, groups: Tensors, answers: Tensors) -> Tensors:
        if LINEAR in groups and self._hidden:
            groups[LINEAR] = standardised(groups[LINEAR] + self._hidden.readout(answers[LINEAR]))
        if MAIN in groups:
            filtered = torch.stack([each.scores(answers[MAIN]) for each in self._filters]).mean(0)
            beside = (share * groups[name] for name, share in BESIDE_FILTERS.items() if name in groups)
            groups[MAIN] = standardised(sum(beside, standardised(filtered)))
        return groups

    @cached_property
    def _regressions(self) -> dict[str, JointRegression]:
        """By the first probe of each group that was asked."""
        found, floor = {}, LABEL_FLOOR if self.labels else FLOOR
        for group in GROUPS if self.count > 1 else ():
            asked, views = [name for name in group if name in self.probes], []
            for name in asked:
                own, others, fold = self.members[name], self.background[name], ANCHORS if name == GRID else 1
                # A probe that a budget has cut short counts for less.
                weight = group[name] * min(own.shape[1], 100)
                views += [
                    (name, Deviations(own, others, f, fold, floor), weight) for f in forms(own, self.head)
                ]
            if views:
                found[asked[0]] = JointRegression(views, self.count)
        return found

    @cached_property
    def _filters(self) -> list[StudentFilter]:
        return student_filters(self.members[MAIN], self._lessons(MAIN), self.head, self.labels)

    @cached_property
    def _hidden(self) -> HiddenLayers | None:
        if HIDDEN not in self.members:
            return None
        bases = torch.stack([orthonormal(layer) for layer in self.members[HIDDEN]])
        return HiddenLayers(bases, self.background[LINEAR]) if HiddenLayers.tell_apart(bases) else None

    def _placed(self, scores: Tensor) -> Tensor:
        return F.pad(scores.double(), (0, 1), value=torch.nan)[:, self.place]


def with_weights(scores: Tensor, likeness: Tensor) -> Tensor:
    """[members] scores, with the likeness of the suspect's weights to each member's as one more group.

    Long fine-tuning can move the answers further than two runs differ, and leaves the weights alike.
    """
    own = standardised(likeness[None].double())[0].round(decimals=4)  # so that identical members still tie
    return _soft_maximum([scores, own - HANDICAP])


def best_of(groups: Tensors) -> Tensor:
    """One score from those of several groups, each in standard deviations."""
    return _soft_maximum([scores - HANDICAP * (name != MAIN) for name, scores in groups.items()])


def _soft_maximum(scores: Sequence[Tensor]) -> Tensor:
    return (2 * torch.stack(list(scores))).logsumexp(0) / 2


def _finite(answers: Tensors, probes: Sequence[str]) -> Tensor:
    return torch.stack([answers[name].flatten(1).sum(1).isfinite() for name in probes]).all(0)
