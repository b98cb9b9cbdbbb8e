"""The jobs of one ownership audit."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch

from gnnguard_audit.case import Case
from gnnguard_audit.errors import AuditError
from gnnguard_audit.hashing import derive_seed
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.ownership.budget import fingerprint_share
from gnnguard_audit.ownership.fingerprint import Shape
from gnnguard_audit.ownership.guard import Learn, Measure
from gnnguard_audit.ownership.joint import Schedule
from gnnguard_audit.ownership.origin import Origin
from gnnguard_audit.pool.fit import Fit
from gnnguard_audit.pool.job import Given, ModelJob, Transcript
from gnnguard_audit.pool.kinds import ANSWER_THEFTS, KNOWN_THEFTS, PAPER_THEFTS, UNSEEN_THEFTS, Maker
from gnnguard_audit.pool.population import Population, Reference
from gnnguard_audit.query import Query
from gnnguard_audit.settings.ownership import OwnershipSettings
from gnnguard_audit.settings.recipe import Output
from gnnguard_audit.tasks.base import Task


@dataclass(frozen=True)
class Preset:
    pirates: int
    independents: int
    schedule: Schedule
    wide: bool  # whether the Univerifier learns from all known kinds of model, or from the paper's only


PRESETS = {
    "default": Preset(64, 112, Schedule(shape=Shape(start="data")), wide=True),
    # Sections 3.3, 4.1.2 and 4.1.5.
    "paper": Preset(
        200,
        200,
        Schedule(
            shape=Shape(start="uniform", nodes=32, graphs=64, graph_nodes=32, pairs=32),
            steps=1000,
            noise=0.0,
            final_noise=0.0,
            kept_out=0.0,
            turns=1,
        ),
        wide=False,
    ),
}


def schedule_for(task: Task, settings: OwnershipSettings, lineup: bool = True) -> Schedule:
    schedule = PRESETS[settings.preset].schedule
    shape = schedule.shape
    if shape.start == "data" and (task.copies_anywhere or settings.probe_data == "synthetic"):
        shape = replace(shape, start="marginal")
    if settings.queries:
        shape = shape.within(fingerprint_share(settings.queries, lineup))
    steps = schedule.steps if settings.steps is None else settings.steps
    return replace(schedule, shape=shape, steps=steps, update=settings.update)


class Plan:
    def __init__(self, case: Case, settings: OwnershipSettings) -> None:
        self.case, self.recipe = case, case.target.recipe
        self.origin = Origin(case, self.recipe) if self.recipe else None
        preset = PRESETS[settings.preset]
        self.schedule = schedule_for(case.dataset.task, settings, self.recipe is not None)
        self.wide = preset.wide
        self.pirate_count = settings.pirates or preset.pirates
        self.independent_count = settings.independents or preset.independents
        self.population = Population(case.dataset.task, derive_seed("population", case.seed), self._spare)

    def twins(self, start: int, stop: int) -> list[ModelJob]:
        """Members `start` to `stop` - 1 of the line-up, whose member 0 is the target or its replay."""
        return [self._spare(derive_seed("twin", self.case.seed, index)) for index in range(start, stop)]

    @cached_property
    def victim(self) -> Given:
        """The target, as the pool can steal from it."""
        target, dataset = self.case.target, self.case.dataset
        return target.given or Transcript(
            dataset.task.shapes[0], {"logits": self.target_logits(dataset.graph)}
        )

    def target_logits(self, query: Query) -> torch.Tensor:
        target, space = self.case.target, self.case.dataset.space
        if target.given and isinstance(target.model, ModuleModel):  # as its twins are read
            with torch.no_grad():
                return target.model.logits(query).cpu()
        try:
            return space.logits(target.model.ask(query), self._target_output)
        except ValueError as error:
            raise AuditError("the target", str(error), "Check that it belongs with this data.") from error

    @cached_property
    def _target_output(self) -> Output:
        target, dataset = self.case.target, self.case.dataset
        return target.output or dataset.space.output_of(target.model.ask(dataset.graph))

    @cached_property
    def pirates(self) -> dict[str, list[Reference]]:
        """Half to learn from and half held out; and, for the measured power alone, kinds never learned
        from."""
        weights = self.case.target.given is not None
        thefts = (KNOWN_THEFTS if self.wide else PAPER_THEFTS) if weights else ANSWER_THEFTS
        half = self.pirate_count // 2
        groups = {
            "train": (thefts, self.pirate_count - half),
            "test": (thefts, half),
            "unseen": (UNSEEN_THEFTS, half // 4 if weights else 0),
        }
        return {role: self.population.pirates(self.victim, *group, role) for role, group in groups.items()}

    @cached_property
    def independents(self) -> dict[str, list[Reference]]:
        """Half to learn from. The rest set the threshold or, apart from those, measure the result."""
        quarter = self.independent_count // 4
        counts = {"train": self.independent_count - 2 * quarter, "calibration": quarter, "test": quarter}
        if not self.wide:
            return {role: self.population.paper_independents(count, role) for role, count in counts.items()}
        return {
            role: self.population.wide_independents(count, role, skip)
            for (role, count), skip in zip(counts.items(), (0, 8, 0), strict=True)
        }

    @property
    def background(self) -> list[Reference]:
        return [model for group in self.independents.values() for model in group]

    @property
    def trials(self) -> list[Reference]:
        """The thefts that power is measured on. The line-up learns from none; the Univerifier's own are
        left out."""
        roles = ("test", "unseen", "train") if self.recipe else ("test", "unseen")
        return [model for role in roles for model in self.pirates[role]]

    def guard(self, members: int) -> Measure:
        jobs = {role: tuple(model.job for model in group) for role, group in self.independents.items()}
        given = self.case.target.given
        pirates = (*([given] if given else []), *(model.job for model in self.pirates["train"]))
        # Twins are the hardest independents, and are trained already.
        twins = self.twins(1, members) if self.recipe else []
        taught = len(twins) * 2 // 5 if self.wide else 0
        seed = derive_seed("guard", self.case.seed, self.victim.digest)
        learned = Learn(pirates, (*jobs["train"], *twins[:taught]), self.schedule, seed)
        calibration = (*jobs["calibration"], *twins[taught:])
        return Measure(learned, calibration, tuple(self.pirates["test"]), tuple(self.independents["test"]))

    def _spare(self, seed: int) -> ModelJob:
        if self.origin:
            return self.origin.twin(seed)
        # The real training is unknown, so these cover the usual ones.
        maker, given = Maker(self.case.dataset.task, seed), self.case.target.given
        decay = maker.pick("decay", 0.0, maker.task.training.weight_decay)
        training = maker.training(maker.pick("epochs", 0.6, 1.25, 2.5), weight_decay=decay)
        return Fit(given.blueprint if given else maker.architecture(), training, seed)
