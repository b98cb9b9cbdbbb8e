"""One slip's targets, each audited against strangers who ran the same real recipe, and against its thefts."""

import gc
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from benchmarks.harness import runtime
from benchmarks.slips.models import DROPOUT, PROBLEMS, STOCK
from benchmarks.slips.recipes import SLIPS, RealRun, Variant, real_run, train
from gnnguard_audit.case.case import Case, Target
from gnnguard_audit.core.hashing import derive_seed, digest
from gnnguard_audit.core.model import Suspect, Tensors
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.ownership.suspects import OwnershipAudit
from gnnguard_audit.pool.job import ExistingModel, ModelJob
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.ownership import OwnershipSettings
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.surrogates.thefts import KNOWN_THEFTS, UNSEEN_THEFTS, JobBuilder
from gnnguard_audit.tasks import get_task
from gnnguard_audit.usercode.memory import MemoryCode
from gnnguard_audit.usercode.seeding import ScriptOrder, Seeding

TARGETS, STRANGERS, THEFTS = 4, 20, 6
KINDS = KNOWN_THEFTS | UNSEEN_THEFTS
# `derived` does not depend on the pirates or the fingerprint, so they are kept small.
SETTINGS = OwnershipSettings(pirates=8, steps=0)


@dataclass(frozen=True)
class Trials:
    problem: str
    seed: int

    @cached_property
    def pool(self) -> Pool:
        problem = PROBLEMS[self.problem]
        return Pool(get_task(problem.task).prepare(problem.load(self.seed)), runtime("cpu"))

    @cached_property
    def declared(self) -> Recipe:
        variant = Variant()
        if self.problem == STOCK:
            training = Training(epochs=variant.epochs, weight_decay=variant.weight_decay)
            return Recipe(Architecture(kind="gcn", hidden=16, dropout=DROPOUT), training)
        parts = PROBLEMS[self.problem].build, partial(train, self.problem, variant)
        return Recipe(*map(MemoryCode.of, parts))

    def of_slip(self, slip: str) -> list[dict[str, Any]]:
        seeds = [derive_seed("stranger", self.seed, slip, index) for index in range(STRANGERS)]
        strangers = [RealRun(self.declared.blueprint, self.problem, SLIPS[slip], seed) for seed in seeds]
        return [self._of_target(slip, index, strangers) for index in range(TARGETS)]

    def _of_target(self, slip: str, index: int, strangers: list[Any]) -> dict[str, Any]:
        gc.collect()  # a judge's caches refer to it, and Python does not see how much their tensors hold
        drawn = derive_seed("target", self.seed, slip, index)
        seed, weights = real_run(self.problem, SLIPS[slip], drawn, self.pool.dataset.source_on("cpu"))
        existing, declares = ExistingModel(self.declared.blueprint, weights), index % 2 == 0
        target = Target(
            model=self._suspect(existing, weights).model,
            digest=digest(weights),
            existing=existing,
            recipe=self.declared,
            seed=seed if declares else None,
            # The recipe sets no seed, so the twins are the same whatever the secret, and are trained once.
            orders=(ScriptOrder(Seeding(), Seeding()),),
        )
        audit = OwnershipAudit(Case(self.pool.dataset, target, self.pool, self.seed), SETTINGS)

        def verdicts(jobs: list[ModelJob]) -> list[tuple[str, str | None]]:
            found = (
                audit.judge(self._suspect(j, w)) for j, w in zip(jobs, self.pool.results(jobs), strict=True)
            )
            return [(finding.verdict, finding.cause) for finding in found]

        # Four targets in a row take every kind of theft once.
        kinds = list(KINDS)[index :: len(KINDS) // THEFTS]
        thefts = [
            KINDS[kind](JobBuilder(self.pool.dataset.task, derive_seed(drawn, kind)), existing)
            for kind in kinds
        ]
        return {
            "declared": declares,
            "strangers": verdicts(strangers),
            "thefts": verdicts(thefts),
            "copy": verdicts([existing])[0],
        }

    def _suspect(self, job: ModelJob, weights: Tensors) -> Suspect:
        return Suspect("", Checkpoint(job.blueprint, weights).load(self.pool.dataset), weights=weights)
