"""Reference models, and what they answer about the candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import derive_seed
from gnnguard_audit.pool.job import Job, JobContext, ModelJob, Result
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.privacy.design import Choice, Cohort, Design
from gnnguard_audit.privacy.outputs import Outputs, pack
from gnnguard_audit.privacy.similarity import Kernel, kernels
from gnnguard_audit.recipes.contents import Contents
from gnnguard_audit.recipes.observer import find_call
from gnnguard_audit.recipes.owner_run import OwnerRun
from gnnguard_audit.recipes.recipe import Recipe

PROTOCOL_RUNS = 3


@dataclass(frozen=True)
class AnswerCandidates(Job):
    """A few numbers a candidate and view, since a pool's whole logits on a large graph fill the memory."""

    model: ModelJob
    choice: Choice
    views: tuple[str, ...]

    def needs(self) -> Sequence[Job]:
        return [self.model]

    @torch.no_grad()
    def run(self, context: JobContext) -> Result:
        cohort, model = self.choice.design.cohort(context.dataset), context.model(self.model)
        logits = [cohort.logits(model.logits, view) for view in self.views]
        answers = {view: cohort.confidence(values) for view, values in zip(self.views, logits, strict=True)}
        if self.choice.plan == "pool":
            answers["outputs"] = torch.stack([pack(cohort, values) for values in logits])
        answers["correct"] = cohort.dataset.head.correct(logits[0], cohort.labels.y)
        return Result({**answers, "decoys": self._decoy_fit(cohort, logits[0])})

    def _decoy_fit(self, cohort: Cohort, logits: Tensor) -> Tensor:
        """How far the answers lean to the random labels, and the variance of that if they were never read."""
        head, selection = cohort.dataset.head, self.choice.selection(cohort)
        answers = head.soft(logits)[~selection.chosen].double()
        answers = answers - answers.mean(0)
        stock = head.targets(cohort.label_stock).double()
        # A missing label counts as the mean one.
        stock, decoys = (
            (y - stock.nanmean(0)).nan_to_num() for y in (stock, head.targets(selection.withheld.y))
        )
        lean = (answers * decoys).sum()
        variance = (answers @ torch.atleast_2d(stock.T.cov(correction=0)) * answers).sum()
        return torch.stack([lean, variance])


@dataclass(frozen=True)
class FedAsAsked(Job):
    """Whether a run ever calls its model on a part of the graph that it will be asked on. One such call is
    enough: the others may be augmented."""

    original: OwnerRun
    edges: bool

    def run(self, context: JobContext) -> Result:
        choice = self.original.edit
        assert isinstance(choice, Choice)
        asked = Contents(choice.design.cohort(context.dataset).asked_graph)
        call = find_call(
            self.original, context, lambda call: asked.has_call(call.tensors[: None if self.edges else 1])
        )
        return Result({"found": torch.tensor(call is not None)})


@dataclass(frozen=True)
class Answers:
    """Arrays are [models, candidates]. The models of one round of the pool are `parts` rows in a run."""

    inside: np.ndarray  # whether the model trained on the candidate
    confidence: dict[str, np.ndarray]  # by view
    correct: np.ndarray
    decoys: np.ndarray  # [models, 2]
    parts: int
    # For the attack that uses the graph. Only the runs of a balanced pool keep their outputs.
    outputs: dict[str, Outputs] = field(default_factory=dict)  # by view
    kernels: Sequence[Kernel] = ()

    def __len__(self) -> int:
        return len(self.inside)

    def without_round(self, model: int) -> Answers:
        """Dropping one model alone would leave its members in fewer of the rest, which gives them away."""
        keep = np.arange(len(self)) // self.parts != model // self.parts
        confidence = {view: values[keep] for view, values in self.confidence.items()}
        return Answers(self.inside[keep], confidence, self.correct[keep], self.decoys[keep], self.parts)


def pool_choices(design: Design, cohort: Cohort, models: int) -> list[Choice]:
    """Each candidate is in half of the models. Where the members are few, half of the candidates would
    be far more labels than the target had, which hides memorization; each is then in a quarter."""
    parts = 4 if models >= 16 and len(cohort) >= 3 * cohort.member.sum() else 2
    return [Choice(design, "pool", i // parts, i % parts, parts) for i in range(models)]


def protocol_choices(design: Design) -> list[Choice]:
    plans: tuple[Literal["f", "g"], ...] = ("f", "g")
    return [Choice(design, plan, i) for plan in plans for i in range(PROTOCOL_RUNS)]


@dataclass(frozen=True)
class ReferenceRuns:
    """Runs of one recipe."""

    pool: Pool
    recipe: Recipe
    design: Design
    views: tuple[str, ...]

    @property
    def cohort(self) -> Cohort:
        return self.design.cohort(self.pool.dataset)

    def balanced(self, models: int) -> Answers:
        choices = pool_choices(self.design, self.cohort, models)
        pool = self.answers(choices, "Training the balanced pool")
        return replace(pool, parts=choices[0].parts, kernels=self._kernels)

    @cached_property
    def _kernels(self) -> list[Kernel]:
        """From the graph that an attacker queries, which does not show who the members are."""
        return kernels(self.cohort.asked_graph.asking(self.cohort.labels.items))

    def of_twins(self, twins: Sequence[ModelJob]) -> Answers:
        return self.answers([Choice(self.design, "twin", 0)] * len(twins), "Rerunning the recipe", twins)

    def protocol(self) -> Answers:
        """The runs of f, and then those of g."""
        return self.answers(protocol_choices(self.design), "Training f and g")

    def responds(self) -> bool:
        """Whether runs from one seed are the same on one training set, and differ on another."""
        choices = [
            Choice(self.design, "twin", 0),
            Choice(self.design, "twin", 1),
            Choice(self.design, "pool", 0),
        ]
        jobs = [AnswerCandidates(self.recipe.job(0, choice), choice, self.views) for choice in choices]
        first, again, other = (r[self.views[0]] for r in self.pool.results(jobs, "Rerunning from one seed"))
        return bool(10 * (first - again).norm() < (first - other).norm())

    def fed_as_asked(self, edges: bool = True) -> bool:
        run = self.model(Choice(self.design, "twin", 0))
        if not isinstance(run, OwnerRun):
            return True
        return bool(
            self.pool.results([FedAsAsked(run, edges)], "Watching what `train` feeds its model")[0]["found"]
        )

    def model(self, choice: Choice) -> ModelJob:
        return self.recipe.job(derive_seed("privacy", choice.name), choice)

    def answers(self, choices: Sequence[Choice], title: str, models: Sequence[ModelJob] = ()) -> Answers:
        runs = zip(models or map(self.model, choices), choices, strict=True)
        results = self.pool.results([AnswerCandidates(*run, self.views) for run in runs], title)
        names = [name for name in results[0] if all(name in result for result in results)]
        stacked = {name: np.stack([result[name].numpy() for result in results]) for name in names}
        confidence = {view: stacked[view] for view in self.views}
        if not all(np.isfinite(values).all() for values in confidence.values()):
            cause = "a run of it gives answers that are not finite numbers"
            raise AuditError(
                "the recipe", cause, "Lower its learning rate, or check what `train` divides by."
            )
        inside = np.stack([choice.chosen(self.cohort).numpy() for choice in choices])
        packed = stacked["outputs"].swapaxes(0, 1) if "outputs" in stacked else ()
        outputs = dict(zip(self.views, map(Outputs.of, packed), strict=False))
        return Answers(inside, confidence, stacked["correct"], stacked["decoys"], 1, outputs)
