"""A finished fingerprint with its Univerifier, and the jobs that make one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from gnnguard_audit.core.hashing import seeded
from gnnguard_audit.core.heads import Head
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.outputs import Output
from gnnguard_audit.findings.common import Rate
from gnnguard_audit.findings.ownership import UniverifierResult
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.ownership.answers import LEAST_SKILL, THEFT_SKILL, as_output, competent
from gnnguard_audit.ownership.fingerprint.ensemble import Ensemble
from gnnguard_audit.ownership.fingerprint.graphs import Fingerprint
from gnnguard_audit.ownership.fingerprint.joint import Schedule, fit_univerifier, learn
from gnnguard_audit.ownership.fingerprint.univerifier import Univerifier, UniverifierMeasures
from gnnguard_audit.ownership.record import FINGERPRINT
from gnnguard_audit.pool.job import Job, JobContext, ModelJob, Result
from gnnguard_audit.surrogates.population import Reference
from gnnguard_audit.tasks.probes import TASK, Probes

# In log-odds. The threshold is this far above every calibration model, and never below even odds.
MARGIN = 1.0
# A few dozen calibration models cannot place a threshold that one honest model in a hundred passes. So it is
# also no lower than this share of the log-odds of a typical pirate that the Univerifier learned from.
PIRATE_SHARE = 0.75
# A line-up catches nearly every theft that is near the threshold, and leaves mostly honest models there, such
# as students of a like teacher. So beside one the threshold is this many times as high.
BESIDE_LINEUP = 1.2
VERIFIER = "univerifier"


def part(tensors: Tensors, prefix: str) -> Tensors:
    return {
        name.removeprefix(f"{prefix}."): t for name, t in tensors.items() if name.startswith(f"{prefix}.")
    }


def prefixed(tensors: Tensors, prefix: str) -> Tensors:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def _ensemble(jobs: Sequence[ModelJob], context: JobContext) -> Ensemble:
    return Ensemble(
        [Checkpoint(job.blueprint, context.result(job)) for job in jobs], context.dataset, context.device
    )


def working(jobs: Sequence[ModelJob], pirates: int, context: JobContext) -> Tensor:
    """Whether each model, the pirates first, does the task about as well as the others. A student that
    learned nothing holds nothing of its teacher, and would flatter or spoil any figure that it was counted
    in."""
    dataset = context.dataset
    labels = Probes(0).labels(dataset, TASK)
    query = dataset.query(labels.items)
    with torch.no_grad():
        answers = torch.stack([context.model(job).logits(query).cpu() for job in jobs])
    strict, lenient = (
        competent(answers, labels.y, dataset.head, skill) for skill in (THEFT_SKILL, LEAST_SKILL)
    )
    passed = [strict[:pirates], lenient[pirates:]]
    # On data that no model can learn there is no telling, and all are kept.
    return torch.cat([side if side.any() else ~side for side in passed])


@dataclass(frozen=True)
class LearnFingerprint(Job):
    pirates: tuple[ModelJob, ...]  # and the target, where its weights are at hand
    independents: tuple[ModelJob, ...]
    schedule: Schedule
    seed: int

    def needs(self) -> Sequence[Job]:
        return [*self.pirates, *self.independents]

    def run(self, context: JobContext) -> Result:
        jobs = [*self.pirates, *self.independents]
        kept = working(jobs, len(self.pirates), context).nonzero()[:, 0].tolist()
        pirate = torch.tensor(kept, device=context.device) < len(self.pirates)
        answer = _ensemble([jobs[index] for index in kept], context)
        fingerprint, verifier = learn(answer, pirate, context.dataset, self.schedule, self.seed)
        with torch.no_grad():
            answers = answer(fingerprint.to(context.device))
        learned = {"learned_pirates": answers[pirate], "learned_independents": answers[~pirate]}
        return Result(
            prefixed(fingerprint.tensors(), FINGERPRINT) | prefixed(verifier.state_dict(), VERIFIER) | learned
        )


@dataclass(frozen=True, eq=False)
class RefitUniverifier(Job):
    """For a target that can only be queried, whose pirates are all students: the Univerifier again, now
    that the target's own answers are known. Those, a little changed, stand for copies of its weights."""

    calibrated: CalibrateFingerprint
    target: Tensor  # [items, width] logits on the fingerprint

    def needs(self) -> Sequence[Job]:
        return [self.calibrated]

    def run(self, context: JobContext) -> Result:
        tensors, learned = dict(context.result(self.calibrated)), self.calibrated.learned
        students, independents = tensors["learned_pirates"], tensors["learned_independents"]
        others = independents[torch.arange(len(students)) % len(independents)]
        copies = self.target.lerp(others, torch.linspace(0, 0.4, len(others))[:, None, None])
        answers = torch.cat([students, copies, independents])
        pirate = torch.arange(len(answers)) < 2 * len(students)
        verifier = fit_univerifier(answers, pirate, learned.schedule, learned.seed)
        return Result(tensors | prefixed(verifier.state_dict(), VERIFIER))


@dataclass(frozen=True)
class CalibrateFingerprint(Job):
    """Adds the answers of models that had no part in the learning. Its result is a `TrainedFingerprint`'s
    tensors."""

    learned: LearnFingerprint
    calibration: tuple[ModelJob, ...]
    pirates: tuple[Reference, ...]
    independents: tuple[Reference, ...]

    def needs(self) -> Sequence[Job]:
        return [
            self.learned,
            *(model.job for model in (*self.pirates, *self.independents)),
            *self.calibration,
        ]

    @torch.no_grad()
    def run(self, context: JobContext) -> Result:
        tensors = dict(context.result(self.learned))
        fingerprint = Fingerprint(**part(tensors, FINGERPRINT)).to(context.device)
        held_out = [*self.pirates, *self.independents]
        jobs = [model.job for model in held_out]
        answers = _ensemble([*jobs, *self.calibration], context)(fingerprint).cpu()
        return Result(
            tensors
            | {
                "calibration": answers[len(jobs) :],
                "held_out": answers[: len(jobs)],
                "pirate": torch.arange(len(jobs)) < len(self.pirates),
                "in_paper": torch.tensor([model.in_paper for model in held_out]),
                "competent": working(jobs, len(self.pirates), context),
            }
        )


@dataclass(frozen=True, eq=False)
class AnswerFingerprint(Job):
    """Models' answers on a fingerprint that may have come from a file."""

    models: tuple[ModelJob, ...]
    fingerprint: Fingerprint

    def needs(self) -> Sequence[Job]:
        return self.models

    @torch.no_grad()
    def run(self, context: JobContext) -> Result:
        return Result({FINGERPRINT: _ensemble(self.models, context)(self.fingerprint.to(context.device))})


@dataclass(frozen=True, eq=False)
class TrainedFingerprint:
    """The held-out models' answers are kept, not their scores, so that the threshold and the measures
    can be worked out for a suspect that gives less than logits."""

    tensors: Tensors
    head: Head
    beside_lineup: bool

    @cached_property
    def verifier(self) -> Univerifier:
        state = part(self.tensors, VERIFIER)
        with seeded(0):
            verifier = Univerifier(len(state["centre"]))
        verifier.load_state_dict(state)
        return verifier.requires_grad_(False)

    def odds(self, logits: Tensor, output: Output = "logits") -> Tensor:
        return self.verifier(as_output(logits, output, self.head)).double()

    def threshold(self, output: Output) -> float:
        """In log-odds."""
        odds = self.odds(self.tensors["calibration"], output)
        typical = float(self.odds(self.tensors["learned_pirates"], output).nanmedian())
        least = max(0.0, float(odds.nan_to_num(-torch.inf).max()) + MARGIN, PIRATE_SHARE * typical)
        return least * BESIDE_LINEUP if self.beside_lineup else least

    def result(self, logits: Tensor, output: Output) -> UniverifierResult:
        """For a suspect's [items, width] logits on the fingerprint."""
        threshold, odds = self.threshold(output), self.odds(logits[None])[0]
        counted = self.tensors["competent"]
        held_out = self.odds(self.tensors["held_out"][counted], output).nan_to_num(-torch.inf)
        pirate, in_paper = self.tensors["pirate"][counted], self.tensors["in_paper"][counted]
        scores, flagged = held_out.sigmoid(), held_out > threshold
        wide = UniverifierMeasures.of(scores[pirate], scores[~pirate])
        return UniverifierResult(
            score=float(odds.sigmoid()),
            threshold=float(torch.tensor(threshold, dtype=torch.float64).sigmoid()),
            log_odds=float(odds),
            threshold_log_odds=threshold,
            flagged=bool(odds > threshold),
            aruc=wide.aruc,
            aruc_paper_mix=UniverifierMeasures.of(scores[pirate & in_paper], scores[~pirate & in_paper]).aruc,
            accuracy=wide.accuracy,
            robustness=Rate.of(int(flagged[pirate].sum()), int(pirate.sum())),
            uniqueness=Rate.of(int((~flagged[~pirate]).sum()), int((~pirate).sum())),
            pirate_log_odds=tuple(held_out[pirate].tolist()),
            independent_log_odds=tuple(held_out[~pirate].tolist()),
        )
