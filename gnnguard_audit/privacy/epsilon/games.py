"""Runs of the recipe in which a coin decides each canary, and the numbers that an attacker guesses it from.

The attacker's questions never depend on a coin, so all that it learns has come through the trained weights.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.pool.job import Job, JobContext, ModelJob, Result
from gnnguard_audit.privacy.design import WITH_EDGES, Cohort, Design
from gnnguard_audit.privacy.edges import leak
from gnnguard_audit.privacy.edges.withholding import Asker, likeness, ties_of, trained_without
from gnnguard_audit.privacy.outputs import packed
from gnnguard_audit.settings.privacy import Protected
from gnnguard_audit.tasks.membership.base import degrees
from gnnguard_audit.tasks.membership.ties import Ties

# The attacker is told the coins of the first runs, to learn each canary's usual answers. They do not count.
PRACTICE = 8
CANARIES, TRIES = 512, 8


@dataclass(frozen=True)
class Game(ABC):
    """One run's data, as an edit."""

    design: Design
    round: int

    @staticmethod
    @abstractmethod
    def obstacle(cohort: Cohort) -> str:
        """Why it cannot be played on this data, if it cannot."""

    @abstractmethod
    def canaries(self, cohort: Cohort) -> Tensor:
        """Their places, which are the same in every run."""

    @abstractmethod
    def data(self, cohort: Cohort) -> Dataset: ...

    @abstractmethod
    def evidence(self, cohort: Cohort, ask: Asker) -> Tensors:
        """[canaries] `scores` that tend to be higher where the coin is true. Where canaries are candidates,
        also their packed `outputs`, whose residuals are how a true coin pulls the logits."""

    def coins(self, cohort: Cohort) -> Tensor:
        """[canaries] booleans. Two runs of practice in a row are opposites. All others are independent."""
        practice, count = self.round < PRACTICE, len(self.canaries(cohort))
        rng = generator(
            "coins", type(self).__name__, self.design.seed, self.round - practice * self.round % 2
        )
        return (torch.rand(count, generator=rng) < 0.5) ^ bool(practice and self.round % 2)

    def __call__(self, dataset: Dataset) -> Dataset:
        return self.data(self.design.cohort(dataset))

    def _some(self, count: int, share: float) -> Tensor:
        order = torch.randperm(count, generator=generator("canaries", self.design.seed))
        return order[: min(CANARIES, int(share * count))]


class MemberGame(Game):
    """The coin says whether the canary is trained on. It has a wrong label, which is easier to see."""

    @staticmethod
    def obstacle(cohort: Cohort) -> str:
        return ""

    def canaries(self, cohort: Cohort) -> Tensor:
        return self._some(len(cohort), 0.5)

    def data(self, cohort: Cohort) -> Dataset:
        chosen = cohort.member.index_put((self.canaries(cohort),), self.coins(cohort))
        return self._keeping(cohort, chosen, self._wrong(cohort) if cohort.membership.relabels else None)

    def evidence(self, cohort: Cohort, ask: Asker) -> Tensors:
        y = self._wrong(cohort) if cohort.membership.relabels else cohort.labels.y
        head, logits, places = cohort.dataset.head, cohort.logits(ask, WITH_EDGES), self.canaries(cohort)
        pull = head.targets(y) - head.soft(logits)
        return {
            "scores": self._confidence(cohort, logits, y),
            "outputs": packed(logits[places], pull[places]),
        }

    def _wrong(self, cohort: Cohort) -> Tensor:
        """The candidates' labels, with another for each canary."""
        places, y = self.canaries(cohort), cohort.labels.y
        own = wrong = y[places]
        for attempt in range(TRIES):
            same = (wrong.nan_to_num() == own.nan_to_num()).reshape(len(own), -1).all(1)
            drawn = cohort.random_labels(len(own), "canary labels", self.design.seed, attempt)
            wrong = wrong.index_put((same,), drawn[same])
        return y.index_put((places,), wrong)

    def _confidence(self, cohort: Cohort, logits: Tensor, y: Tensor) -> Tensor:
        return cohort.dataset.head.confidence(logits, y, cohort.dataset.train.y)[self.canaries(cohort)]

    def _keeping(self, cohort: Cohort, chosen: Tensor, y: Tensor | None) -> Dataset:
        selection = cohort.selection(chosen, (self.design.seed, "game", self.round), y)
        return cohort.membership.keeping(cohort.dataset, cohort.without_erased(selection))


class LabelGame(MemberGame):
    """Every canary is trained on. The coin says whether its label is the wrong one or its own."""

    @staticmethod
    def obstacle(cohort: Cohort) -> str:
        return "" if cohort.membership.relabels else "A member here is a pair of nodes, not its label alone."

    def data(self, cohort: Cohort) -> Dataset:
        places = self.canaries(cohort)
        swapped = places[self.coins(cohort)]
        y = cohort.labels.y.index_put((swapped,), self._wrong(cohort)[swapped])
        return self._keeping(cohort, cohort.member.index_fill(0, places, True), y)

    def evidence(self, cohort: Cohort, ask: Asker) -> Tensors:
        head, logits, places = cohort.dataset.head, cohort.logits(ask, WITH_EDGES), self.canaries(cohort)
        wrong, own = self._wrong(cohort), cohort.labels.y
        scores = self._confidence(cohort, logits, wrong) - self._confidence(cohort, logits, own)
        pull = head.targets(wrong) - head.targets(own)
        return {"scores": scores, "outputs": packed(logits[places], pull[places])}


class EdgeGame(Game):
    """The coin says whether a true edge is in the training graph. The model is asked with all of them."""

    @staticmethod
    def obstacle(cohort: Cohort) -> str:
        ties = ties_of(cohort)
        if ties is not None and not ties.direct.any():
            return "The nodes that the model answers for have no edges among them."
        return leak.obstacle(cohort)

    def canaries(self, cohort: Cohort) -> Tensor:
        """An edge moves the weights most if one of its ends is trained on, and has few others."""
        ties = self._ties(cohort)
        some = self._some(int(ties.direct.sum()), 0.1)
        if not cohort.membership.on_nodes:
            return some
        trained = torch.isin(ties.pairs, cohort.labels.items[cohort.member])
        busy = degrees(cohort.dataset.graph)[ties.pairs].sum(1)
        # Two relations may join one pair of nodes, and it must have one coin.
        single = ties.direct & (ties.steps[:, 0].bincount()[ties.steps[:, 0]] == 1)
        order = (busy + busy.max() * ~trained.any(1)).argsort(stable=True)
        return order[single[order]][: len(some)]

    def data(self, cohort: Cohort) -> Dataset:
        ties = self._ties(cohort)
        gone = ties.links[ties.steps[self.canaries(cohort)[~self.coins(cohort)], 0]]
        return trained_without(cohort, gone, (self.design.seed, "game", self.round))

    def evidence(self, cohort: Cohort, ask: Asker) -> Tensors:
        ties = self._ties(cohort)
        return {"scores": likeness(ask, ties, cohort.graph, ties.pairs[self.canaries(cohort)])[:, 0]}

    def _ties(self, cohort: Cohort) -> Ties:
        ties = ties_of(cohort)
        assert ties is not None
        return ties


GAMES: dict[Protected, type[Game]] = {"member": MemberGame, "label": LabelGame, "edge": EdgeGame}


@dataclass(frozen=True)
class Play(Job):
    model: ModelJob
    game: Game

    def needs(self) -> Sequence[Job]:
        return [self.model]

    @torch.no_grad()
    def run(self, context: JobContext) -> Result:
        cohort = self.game.design.cohort(context.dataset)
        return Result(self.game.evidence(cohort, context.model(self.model).logits))
