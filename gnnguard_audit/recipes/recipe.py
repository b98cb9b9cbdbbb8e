"""How the target was made, so that it can be made again."""

import math
from dataclasses import dataclass, replace

from gnnguard_audit.core.model import Tensors
from gnnguard_audit.models.blueprint import Blueprint
from gnnguard_audit.pool.job import Edit, Job, ModelJob
from gnnguard_audit.recipes.owner_run import OwnerRun
from gnnguard_audit.recipes.script.recipe import Script, ScriptRun
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.surrogates.fit import Fit
from gnnguard_audit.usercode.base import Code
from gnnguard_audit.usercode.seeding import VARY_ALL, Seeding


@dataclass(frozen=True)
class Recipe:
    """Either half may be built in or the owner's own."""

    blueprint: Blueprint
    train: Training | Code

    def job(self, seed: int, edit: Edit | None = None, seeding: Seeding = VARY_ALL) -> ModelJob:
        """One run. The owner's `train` sees an edit's `source`; the built-in loop, its labels and `graph`."""
        if isinstance(self.train, Training):
            # A built-in model sets no seed, so its runs are the same under any seeding.
            own = isinstance(self.blueprint, Code)
            return Fit(
                self.blueprint, self.train, seed, edit, seeding=seeding if own else VARY_ALL, declared=True
            )
        if isinstance(self.train, Script):
            return ScriptRun(self.blueprint, self.train, seed, edit, seeding)
        return OwnerRun(self.blueprint, self.train, seed, edit, seeding)

    def made(self, job: Job) -> bool:
        """Whether the job is a run of this recipe."""
        if isinstance(job, Fit):
            return job.declared and job.training == self.train
        return isinstance(job, OwnerRun)

    def replays(self, seed: int, seeding: Seeding) -> list[ModelJob]:
        """A built-in recipe may have been run by the audit's loop, or by a plain loop with other dropout
        masks."""
        job = self.job(seed, seeding=seeding)
        if isinstance(job, Fit) and isinstance(job.blueprint, Architecture):
            return [job, replace(job, plain=True)]
        return [job]


def weight_distance(one: Tensors, other: Tensors) -> float:
    """Between two runs of one recipe. It is infinite if either has diverged."""
    squares = sum(float((one[name].double() - other[name].double()).square().sum()) for name in one)
    return math.sqrt(squares) if math.isfinite(squares) else math.inf
