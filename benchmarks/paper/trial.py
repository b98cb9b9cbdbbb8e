"""Learning a fingerprint on one half of the models, and scoring it on the other."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.ownership.fingerprint import joint
from gnnguard_audit.ownership.fingerprint.ensemble import Ensemble
from gnnguard_audit.ownership.fingerprint.graphs import Fingerprint
from gnnguard_audit.ownership.fingerprint.joint import Schedule, learn
from gnnguard_audit.ownership.fingerprint.trained import working
from gnnguard_audit.ownership.fingerprint.univerifier import Univerifier, UniverifierMeasures
from gnnguard_audit.ownership.plan import schedule_for
from gnnguard_audit.pool.job import JobContext, ModelJob
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.settings.ownership import OwnershipSettings
from gnnguard_audit.surrogates.population import Reference


class Half:
    """Pirates and independents, trained and ready to answer."""

    def __init__(self, pool: Pool, pirates: Sequence[ModelJob], independents: Sequence[ModelJob]) -> None:
        jobs, device = [*pirates, *independents], torch.device(pool.runtime.device)
        weights = pool.results(jobs)
        self.dataset, self.device = pool.dataset, device
        self.models = [Checkpoint(job.blueprint, w) for job, w in zip(jobs, weights, strict=True)]
        self.pirate = torch.arange(len(jobs)) < len(pirates)
        inputs = {job.digest: w for job, w in zip(jobs, weights, strict=True)}
        self.works = working(jobs, len(pirates), JobContext(pool.dataset, torch.device("cpu"), inputs))

    def ensemble(self, chosen: Tensor) -> Ensemble:
        return Ensemble([self.models[i] for i in chosen.nonzero()[:, 0]], self.dataset, self.device)

    @cached_property
    def everyone(self) -> Ensemble:
        return self.ensemble(torch.ones_like(self.works))

    @torch.no_grad()
    def answers(self, fingerprint: Fingerprint) -> Tensor:
        return self.everyone(fingerprint.to(self.device)).cpu()

    def separation(self, scores: Tensor) -> dict[str, Any]:
        """Of the models that do the task; and the accuracy if the failed ones are counted too."""
        scores = scores.double().nan_to_num(0)
        counted = UniverifierMeasures.of(scores[self.pirate & self.works], scores[~self.pirate & self.works])
        return {
            "accuracy": counted.accuracy,
            "aruc": counted.aruc,
            "accuracy of all": UniverifierMeasures.of(scores[self.pirate], scores[~self.pirate]).accuracy,
            "pirates": int((self.pirate & self.works).sum()),
            "independents": int((~self.pirate & self.works).sum()),
        }


def jobs_of(models: Sequence[Reference]) -> list[ModelJob]:
    return [model.job for model in models]


@dataclass(frozen=True)
class Trial:
    """The training half's first pirate is the target."""

    train: Half
    test: Half
    seed: int

    @property
    def default(self) -> Schedule:
        return schedule_for(self.train.dataset.task, OwnershipSettings())

    def run(
        self,
        schedule: Schedule,
        verifier_of: Callable[[int], Univerifier] = Univerifier,
        most: int | None = None,
    ) -> dict[str, Any]:
        """With `most`, only so many pirates and independents are learned from."""
        train = self.train
        place = torch.where(train.pirate, train.pirate.cumsum(0), (~train.pirate).cumsum(0))
        chosen = train.works & (place <= (most or len(place)))
        began = time.perf_counter()
        pirate = train.pirate[chosen].to(train.device)
        with mock.patch.object(joint, "Univerifier", verifier_of):
            fingerprint, verifier = learn(train.ensemble(chosen), pirate, train.dataset, schedule, self.seed)
        seconds = time.perf_counter() - began
        odds, own = (
            verifier(self.test.answers(fingerprint)).double(),
            verifier(train.answers(fingerprint)[:1]).double(),
        )
        # KL(target || suspect) between the Univerifier's two-class outputs, as in the paper's Figure 5.
        sides = torch.tensor([[1.0], [-1.0]])
        theirs, ours = (
            torch.nn.functional.logsigmoid(sides * odds),
            torch.nn.functional.logsigmoid(sides * own),
        )
        divergence = (ours.exp() * (ours - theirs)).sum(0).nan_to_num()
        return self.test.separation(odds.sigmoid()) | {
            "seconds": seconds,
            "divergence": [
                divergence[side & self.test.works].tolist() for side in (self.test.pirate, ~self.test.pirate)
            ],
        }
