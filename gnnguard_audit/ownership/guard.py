"""A finished fingerprint with its Univerifier, and the jobs that make one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from gnnguard_audit.findings.common import Rate
from gnnguard_audit.findings.ownership import UniverifierResult
from gnnguard_audit.models.blueprint import Weighted, seeded
from gnnguard_audit.models.boundary import Tensors
from gnnguard_audit.ownership.ensemble import Ensemble
from gnnguard_audit.ownership.fingerprint import Fingerprint
from gnnguard_audit.ownership.joint import Schedule, fit_univerifier, learn
from gnnguard_audit.ownership.probes import TASK, Probes
from gnnguard_audit.ownership.reading import LEAST_SKILL, THEFT_SKILL, as_output, competent
from gnnguard_audit.ownership.record import FINGERPRINT
from gnnguard_audit.ownership.univerifier import Separation, Univerifier
from gnnguard_audit.pool.job import Bench, Job, ModelJob, Result
from gnnguard_audit.pool.population import Reference
from gnnguard_audit.settings.recipe import Output
from gnnguard_audit.tasks.spaces import Space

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


def _ensemble(jobs: Sequence[ModelJob], bench: Bench) -> Ensemble:
    return Ensemble([Weighted(job.blueprint, bench.result(job)) for job in jobs], bench.dataset, bench.device)


def working(jobs: Sequence[ModelJob], pirates: int, bench: Bench) -> Tensor:
    """Whether each model, the pirates first, does the task about as well as the others. A student that
    learned nothing holds nothing of its teacher, and would flatter or spoil any figure that it was counted
    in."""
    dataset = bench.dataset
    labels = Probes(0).labels(dataset, TASK)
    query = dataset.graph.asking(labels.items)
    with torch.no_grad():
        answers = torch.stack([bench.model(job).logits(query).cpu() for job in jobs])
    strict, lenient = (
        competent(answers, labels.y, dataset.space, skill) for skill in (THEFT_SKILL, LEAST_SKILL)
    )
    passed = [strict[:pirates], lenient[pirates:]]
    # On data that no model can learn there is no telling, and all are kept.
    return torch.cat([side if side.any() else ~side for side in passed])


@dataclass(frozen=True)
class Learn(Job):
    pirates: tuple[ModelJob, ...]  # and the target, where its weights are at hand
    independents: tuple[ModelJob, ...]
    schedule: Schedule
    seed: int

    def needs(self) -> Sequence[Job]:
        return [*self.pirates, *self.independents]

    def run(self, bench: Bench) -> Result:
        jobs = [*self.pirates, *self.independents]
        kept = working(jobs, len(self.pirates), bench).nonzero()[:, 0].tolist()
        pirate = torch.tensor(kept, device=bench.device) < len(self.pirates)
        answer = _ensemble([jobs[index] for index in kept], bench)
        fingerprint, verifier = learn(answer, pirate, bench.dataset, self.schedule, self.seed)
        with torch.no_grad():
            answers = answer(fingerprint.to(bench.device))
        learned = {"learned_pirates": answers[pirate], "learned_independents": answers[~pirate]}
        return Result(
            prefixed(fingerprint.tensors(), FINGERPRINT) | prefixed(verifier.state_dict(), VERIFIER) | learned
        )


@dataclass(frozen=True, eq=False)
class Reteach(Job):
    """For a target that can only be queried, whose pirates are all students: the Univerifier again, now
    that the target's own answers are known. Those, a little changed, stand for copies of its weights."""

    guard: "Measure"
    target: Tensor  # [items, width] logits on the fingerprint

    def needs(self) -> Sequence[Job]:
        return [self.guard]

    def run(self, bench: Bench) -> Result:
        tensors, learned = dict(bench.result(self.guard)), self.guard.learned
        students, independents = tensors["learned_pirates"], tensors["learned_independents"]
        others = independents[torch.arange(len(students)) % len(independents)]
        copies = self.target.lerp(others, torch.linspace(0, 0.4, len(others))[:, None, None])
        answers = torch.cat([students, copies, independents])
        pirate = torch.arange(len(answers)) < 2 * len(students)
        verifier = fit_univerifier(answers, pirate, learned.schedule, learned.seed)
        return Result(tensors | prefixed(verifier.state_dict(), VERIFIER))


@dataclass(frozen=True)
class Measure(Job):
    """Adds the answers of models that had no part in the learning. Its result is a `Guard`'s tensors."""

    learned: Learn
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
    def run(self, bench: Bench) -> Result:
        tensors = dict(bench.result(self.learned))
        fingerprint = Fingerprint(**part(tensors, FINGERPRINT)).to(bench.device)
        held_out = [*self.pirates, *self.independents]
        jobs = [model.job for model in held_out]
        answers = _ensemble([*jobs, *self.calibration], bench)(fingerprint).cpu()
        return Result(
            tensors
            | {
                "calibration": answers[len(jobs) :],
                "held_out": answers[: len(jobs)],
                "pirate": torch.arange(len(jobs)) < len(self.pirates),
                "in_paper": torch.tensor([model.in_paper for model in held_out]),
                "competent": working(jobs, len(self.pirates), bench),
            }
        )


@dataclass(frozen=True, eq=False)
class Recite(Job):
    """Models' answers on a fingerprint that may have come from a file."""

    models: tuple[ModelJob, ...]
    fingerprint: Fingerprint

    def needs(self) -> Sequence[Job]:
        return self.models

    @torch.no_grad()
    def run(self, bench: Bench) -> Result:
        return Result({FINGERPRINT: _ensemble(self.models, bench)(self.fingerprint.to(bench.device))})


@dataclass(frozen=True, eq=False)
class Guard:
    """The held-out models' answers are kept, not their scores, so that the threshold and the measures
    can be worked out for a suspect that gives less than logits."""

    tensors: Tensors
    space: Space
    beside_lineup: bool

    @cached_property
    def verifier(self) -> Univerifier:
        state = part(self.tensors, VERIFIER)
        with seeded(0):
            verifier = Univerifier(len(state["centre"]))
        verifier.load_state_dict(state)
        return verifier.requires_grad_(False)

    def odds(self, logits: Tensor, output: Output = "logits") -> Tensor:
        return self.verifier(as_output(logits, output, self.space)).double()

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
        wide = Separation.of(scores[pirate], scores[~pirate])
        return UniverifierResult(
            score=float(odds.sigmoid()),
            threshold=float(torch.tensor(threshold, dtype=torch.float64).sigmoid()),
            flagged=bool(odds > threshold),
            aruc=wide.aruc,
            aruc_paper_mix=Separation.of(scores[pirate & in_paper], scores[~pirate & in_paper]).aruc,
            accuracy=wide.accuracy,
            robustness=Rate.of(int(flagged[pirate].sum()), int(pirate.sum())),
            uniqueness=Rate.of(int((~flagged[~pirate]).sum()), int((~pirate).sum())),
            pirate_scores=tuple(scores[pirate].tolist()),
            independent_scores=tuple(scores[~pirate].tolist()),
        )
