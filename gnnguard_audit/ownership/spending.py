"""How many twins a `budget` of runs, or of time, allows."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch

from gnnguard_audit.core.durations import seconds_in
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.ownership.lineup.guesses import Reruns
from gnnguard_audit.ownership.plan import Plan
from gnnguard_audit.pool.job import Job, JobContext, ModelJob, Result
from gnnguard_audit.pool.workers import worker_count

FEWEST_TWINS = 10
# For each model's answers, the fingerprint and the scoring, as a share of the audit's own training.
BESIDE_TRAINING = 1.0


@dataclass(frozen=True)
class Timed(Job):
    """The seconds that a run adds to an audit, with the workers side by side."""

    model: ModelJob
    workers: int

    @cached_property
    def digest(self) -> str:
        """Without the workers, so that every part and rerun of an audit has the same twins."""
        return digest(type(self).__name__, self.model)

    def needs(self) -> Sequence[Job]:
        return self.model.needs()

    def run(self, context: JobContext) -> Result:
        began = time.perf_counter()
        epochs = self.model.run(context).epochs
        return Result({"seconds": torch.tensor((time.perf_counter() - began) / self.workers)}, epochs)


def other_runs(plan: Plan) -> int:
    """The runs of the recipe, beside the twins, that an accusation may need."""
    twins = plan.case.twins
    assert twins is not None
    spares = {twins.spare, *(model.job for model in plan.background if twins.recipe.made(model.job))}
    return len(spares) + twins.replays + len(Reruns(plan.case).guessed) * (not twins.remakes_exactly)


def most_twins(plan: Plan, needed: int) -> int | None:
    """`needed` are the twins of a whole line-up."""
    budget, twins = plan.settings.budget, plan.case.twins
    if budget is None or twins is None:
        return None
    others, fewest = other_runs(plan), min(FEWEST_TWINS, needed)
    if isinstance(budget, int):
        allowed, least = budget - others, f"{others + fewest} runs"
    else:
        run, own = _seconds(plan)
        allowed = int((seconds_in(budget) - own) / run) - others - 1
        least = f"{math.ceil((own + run * (others + 1 + fewest)) / 60)} min"
    if allowed < fewest:
        cause = f"a budget of {budget} allows no line-up"
        raise AuditError(
            "[ownership]",
            cause,
            f"Allow at least {least}, or leave the recipe out, for the weight test alone.",
        )
    return allowed


def _seconds(plan: Plan) -> tuple[float, float]:
    """Of one run of the recipe, and of all the audit's own models, with the workers side by side."""
    case, models = plan.case, [*plan.background, *plan.trials]
    assert case.twins is not None
    student = next(model.job for model in models if model.teacher)
    runtime = case.pool.runtime
    workers = 1 if runtime.scheduler else worker_count(runtime, case.dataset)
    timed = [Timed(case.twins.spare, workers), Timed(student, workers)]
    run, own = (float(each["seconds"]) for each in case.pool.results(timed, "Timing a run"))
    return run, own * len(models) * (1 + BESIDE_TRAINING)
