"""The jobs of one ownership audit."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

from gnnguard_audit.case.case import Case
from gnnguard_audit.core.hashing import derive_seed, generator
from gnnguard_audit.core.task import Task
from gnnguard_audit.models.health import answers_on
from gnnguard_audit.ownership.budget import fingerprint_share
from gnnguard_audit.ownership.fingerprint.graphs import Shape, first_fingerprint
from gnnguard_audit.ownership.fingerprint.joint import Schedule
from gnnguard_audit.ownership.fingerprint.trained import CalibrateFingerprint, LearnFingerprint
from gnnguard_audit.pool.job import ExistingModel, ModelJob, QueryOnlyModel
from gnnguard_audit.settings.ownership import OwnershipSettings
from gnnguard_audit.surrogates.fit import Fit
from gnnguard_audit.surrogates.population import Reference, Surrogates
from gnnguard_audit.surrogates.thefts import (
    ANSWER_THEFTS,
    KNOWN_THEFTS,
    PAPER_THEFTS,
    UNSEEN_THEFTS,
    JobBuilder,
)
from gnnguard_audit.surrogates.usual import usual_models


@dataclass(frozen=True)
class Preset:
    pirates: int
    independents: int
    schedule: Schedule
    wide: bool  # whether the Univerifier learns from all known kinds of model, or from the paper's only


PRESETS = {
    "default": Preset(64, 112, Schedule(shape=Shape(start="data"), data_competes=True), wide=True),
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

# Pirates, independents, and independents for each spare twin. A line-up has its power with fewer than the
# Univerifier needs alone, and each spare twin is a run of the recipe.
BESIDE_LINEUP = 32, 72, 12


def schedule_for(
    task: Task, settings: OwnershipSettings, lineup: bool = True, in_place: bool = False
) -> Schedule:
    schedule, real = PRESETS[settings.preset].schedule, settings.probe_data == "real"
    shape = schedule.shape
    if in_place:
        shape = replace(shape, in_place=True, start="data" if real else "marginal")
    elif shape.start == "data" and (task.level.copies_anywhere or not real):
        shape = replace(shape, start="marginal")
    if settings.queries:
        shape = shape.within(fingerprint_share(settings.queries, lineup))
    steps = schedule.steps if settings.steps is None else settings.steps
    # A service may be charged for all the nodes of a graph, however few of them are asked.
    competes = schedule.data_competes and real and steps > 0 and not settings.queries
    return replace(schedule, shape=shape, steps=steps, update=settings.update, data_competes=competes)


class Plan:
    def __init__(self, case: Case, settings: OwnershipSettings) -> None:
        self.case, self.recipe = case, case.target.recipe
        preset = PRESETS[settings.preset]
        self.settings, self.wide = settings, preset.wide
        pirates, independents, per_spare = preset.pirates, preset.independents, Surrogates.per_spare
        if self.recipe and preset.wide:
            pirates, independents, per_spare = BESIDE_LINEUP
        self.pirate_count = settings.pirates or pirates
        self.independent_count = settings.independents or independents
        self.surrogates = Surrogates(
            case.dataset.task, derive_seed("population", case.seed), self._spare, per_spare, preset.wide
        )

    @cached_property
    def schedule(self) -> Schedule:
        """The fingerprint is a new graph if the target can answer on one."""
        dataset, schema = self.case.dataset, self.case.dataset.graph.schema
        made = partial(schedule_for, dataset.task, self.settings, self.recipe is not None)
        if schema.indexed or dataset.graph.items.shape[1] > 2:
            return made(in_place=True)
        trial = first_fingerprint(dataset, made().shape, generator()).query(dataset)
        return made(in_place=not answers_on(self.case.target.model, trial))

    def twins(self, start: int, stop: int) -> list[ModelJob]:
        assert self.case.twins is not None
        return self.case.twins.numbered(start, stop)

    @cached_property
    def victim(self) -> ExistingModel:
        """The target, as the pool can steal from it."""
        target, dataset = self.case.target, self.case.dataset
        return target.existing or QueryOnlyModel(
            usual_models(dataset.task).shapes[0], {"logits": self.case.target_logits(dataset.sample)}
        )

    @cached_property
    def pirates(self) -> dict[str, list[Reference]]:
        """Half to learn from and half held out; and, for the measured power alone, kinds never learned
        from."""
        weights = self.case.target.existing is not None
        thefts = (KNOWN_THEFTS if self.wide else PAPER_THEFTS) if weights else ANSWER_THEFTS
        half = self.pirate_count // 2
        groups = {
            "train": (thefts, self.pirate_count - half),
            "test": (thefts, half),
            "unseen": (UNSEEN_THEFTS, (len(UNSEEN_THEFTS) if half >= len(thefts) else half // 4) * weights),
        }
        return {role: self.surrogates.pirates(self.victim, *group, role) for role, group in groups.items()}

    @cached_property
    def independents(self) -> dict[str, list[Reference]]:
        """Half to learn from. The rest set the threshold or, apart from those, measure the result."""
        quarter = self.independent_count // 4
        counts = {"train": self.independent_count - 2 * quarter, "calibration": quarter, "test": quarter}
        if not self.wide:
            return {role: self.surrogates.paper_independents(count, role) for role, count in counts.items()}
        return {
            role: self.surrogates.wide_independents(count, role, skip)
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

    def fingerprint(self, members: int) -> CalibrateFingerprint:
        jobs = {role: tuple(model.job for model in group) for role, group in self.independents.items()}
        existing = self.case.target.existing
        pirates = (*([existing] if existing else []), *(model.job for model in self.pirates["train"]))
        # Twins are the hardest independents, and are trained already.
        twins = self.twins(1, members) if self.recipe else []
        taught = len(twins) * 2 // 5 if self.wide else 0
        seed = derive_seed("guard", self.case.seed, self.victim.digest)
        learned = LearnFingerprint(pirates, (*jobs["train"], *twins[:taught]), self.schedule, seed)
        calibration = (*jobs["calibration"], *twins[taught:])
        return CalibrateFingerprint(
            learned, calibration, tuple(self.pirates["test"]), tuple(self.independents["test"])
        )

    def _spare(self, seed: int) -> ModelJob:
        if twins := self.case.twins:
            return twins.spare if seed == self.surrogates.first_spare else twins.from_seed(seed)
        # The real training is unknown, so these cover the usual ones.
        builder, existing = JobBuilder(self.case.dataset.task, seed), self.case.target.existing
        decay = builder.pick("decay", 0.0, builder.usual.training.weight_decay)
        training = builder.training(builder.pick("epochs", 0.6, 1.25, 2.5), weight_decay=decay)
        return Fit(existing.blueprint if existing else builder.architecture(), training, seed)
