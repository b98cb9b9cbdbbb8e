"""One data set's targets, their thefts and the honest models, each put through the product's judge."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import torch
from torch import Tensor

from benchmarks.datasets import load
from benchmarks.harness import runtime
from benchmarks.panel.suspects import Suspects
from benchmarks.paper.rows import recipe_of
from gnnguard_audit.case.case import Case, Target
from gnnguard_audit.core.hashing import derive_seed, generator
from gnnguard_audit.core.heads import Head
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.outputs import Output
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.ownership.answers import THEFT_SKILL, competent
from gnnguard_audit.ownership.budget import fingerprint_share
from gnnguard_audit.ownership.judge import Judge
from gnnguard_audit.ownership.lineup.guesses import Reruns
from gnnguard_audit.ownership.lineup.ranks import rank
from gnnguard_audit.ownership.record import FINGERPRINT, Recorded
from gnnguard_audit.ownership.references import ReferenceAnswers
from gnnguard_audit.ownership.suspects import OwnershipAudit
from gnnguard_audit.pool.job import ExistingModel, ModelJob
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.settings.ownership import OwnershipSettings
from gnnguard_audit.surrogates.population import Reference, Surrogates
from gnnguard_audit.surrogates.thefts import KNOWN_THEFTS, UNSEEN_THEFTS
from gnnguard_audit.tasks.probes import MAIN, TASK

THEFTS = KNOWN_THEFTS | UNSEEN_THEFTS
TARGETS, COPIES, INDEPENDENTS = 5, 2, 36
BUDGETS = (10, 100, 1000)
SIZE = 101  # of the line-up


def _noisy(logits: Tensor, head: Head) -> Tensor:
    return head.soft(logits) + 0.02 * torch.randn(logits.shape, generator=generator("noise"))


# What a thief may put between the model and the auditor, as raw outputs.
DISGUISES: dict[str, Callable[[Tensor, Head], Tensor]] = {
    "labels only": lambda logits, head: head.hard(logits).float()[:, None],
    "rounded to two decimals": lambda logits, head: head.soft(logits).round(decimals=2),
    "noise of 0.02": _noisy,
    "temperature 3": lambda logits, head: head.soft(logits / 3),
    "classes in another order": lambda logits, head: logits.roll(1, 1) if head.width > 1 else -logits,
}


@dataclass(frozen=True)
class Panel:
    task: str
    data: str
    model: str
    seed: int
    device: str
    settings: OwnershipSettings = OwnershipSettings()  # noqa: RUF009

    @cached_property
    def pool(self) -> Pool:
        return Pool(load(self.task, self.data), runtime(self.device))

    @cached_property
    def surrogates(self) -> Surrogates:
        recipe = recipe_of(self.task, self.model)
        return Surrogates(self.pool.dataset.task, derive_seed("panel", self.seed), recipe.job)

    def target(self, index: int) -> ModelJob:
        return self.surrogates.spare(self.target_seed(index))

    def target_seed(self, index: int) -> int:
        return derive_seed("target", self.seed, index)

    def thefts(self, index: int) -> list[Reference]:
        return self.surrogates.pirates(self.target(index), THEFTS, COPIES * len(THEFTS), f"target {index}")

    def honest(self, index: int) -> list[Reference]:
        """Independents of every kind, and the other targets with all their thefts."""
        others = [other for other in range(TARGETS) if other != index]
        scratch = self.surrogates.wide_independents(3 * INDEPENDENTS, "honest")
        return [
            *(model for model in scratch if "another model" not in model.kind),
            *(Reference("another target", self.target(other)) for other in others),
            *(theft for other in others for theft in self.thefts(other)),
        ]

    def audit(
        self, weights: Tensors, seed: int | None = None, recipe: bool = True, **changes: Any
    ) -> OwnershipAudit:
        """Without its recipe, the target is declared to be from scratch."""
        made, dataset = recipe_of(self.task, self.model), self.pool.dataset
        target = Target(
            model=Checkpoint(made.blueprint, weights).load(dataset),
            digest="",
            existing=ExistingModel(made.blueprint, weights),
            recipe=made if recipe else None,
            seed=seed,
            from_scratch=not recipe,
        )
        return OwnershipAudit(Case(dataset, target, self.pool, self.seed), replace(self.settings, **changes))

    def train(self) -> int:
        """All the models in one go, which makes the largest stacks on a GPU."""
        jobs = [model.job for model in (*self.honest(0), *self.thefts(0))]
        for weights in self.pool.results([self.target(index) for index in range(TARGETS)]):
            references = self.audit(weights).references
            plan = references.plan
            jobs += [
                *plan.twins(1, SIZE),
                *Reruns(references.case).guessed,
                *(m.job for m in (*plan.background, *plan.trials)),
            ]
        self.pool.ensure(jobs)
        return len({job.digest for job in jobs})

    def judge(self, index: int) -> dict[str, Any]:
        weights, seed = self.pool.results([self.target(index)])[0], self.target_seed(index)
        seeded = self.audit(weights, seed)
        references = seeded.references
        references.prepare()
        thefts, honest = (
            Suspects.of(models, references) for models in (self.thefts(index), self.honest(index))
        )
        judge, head = Judge(references.fixed, references), self.pool.dataset.head
        answers = torch.cat([thefts.answers[TASK], judge.line_up.members(SIZE)[TASK]])
        worked = competent(answers, references(Recorded.LABELS)[TASK], head, THEFT_SKILL).tolist()
        thefts.note("worked", worked[: len(thefts.rows)])
        for group in (thefts, honest):
            group.judge_as_files(seeded, judge)
            layers = references.layers([model.job for model in group.models])
            group.note("embeddings", _derived(judge, layers, (MAIN,), "embeddings"))
        thefts.note("answers", (thefts.verdict(judge, i) for i in range(len(thefts.rows))))
        for i, row in enumerate(thefts.rows[: len(THEFTS)]):
            row["disguised"] = {
                name: thefts.verdict(judge, i, partial(disguise, head=head))
                for name, disguise in DISGUISES.items()
            }
        thefts.judge_shuffled(seeded, judge)
        for budget in BUDGETS:
            limited = self._limited(references, weights, seed, budget)
            asked = tuple(sorted(limited(Recorded.SENT).keys() & thefts.answers.keys() - {TASK, FINGERPRINT}))
            thrifty = Judge(limited.fixed, limited)
            for output, group in product(("logits", "labels"), (thefts, honest)):
                group.note(f"{budget} {output}", _derived(thrifty, group.answers, asked, output))
        unseeded = self.audit(weights).references
        unseeded.made = dict(references.made)
        twice, alone = Judge(unseeded.fixed, unseeded), self.audit(weights, recipe=False)
        for group in (thefts, honest):
            group.note(
                "no seed", (group.verdict(twice, i) if r["near"] else None for i, r in enumerate(group.rows))
            )
            group.judge_weights_alone(alone)
        return {
            "thefts": thefts.rows,
            "honest": honest.rows,
            "outlier": twice.line_up.traits(SIZE).deviation().outlier,
        }

    def _limited(self, whole: ReferenceAnswers, weights: Tensors, seed: int, budget: int) -> ReferenceAnswers:
        """The line-up needs only the fingerprint's share of the budget, not a fingerprint of that size."""
        limited, fingerprint = (
            self.audit(weights, seed, queries=budget).references,
            whole.queries[FINGERPRINT],
        )
        limited.made = {name: made for name, made in whole.made.items() if name != Recorded.SENT}
        fitted = fingerprint.asking(fingerprint.items[: fingerprint_share(budget, True)])
        limited.queries = whole.queries | {FINGERPRINT: fitted}
        return limited


def _derived(judge: Judge, models: Tensors, probes: tuple[str, ...], output: Output) -> list[bool]:
    """Beside a replay: first place, with a score above any hub's."""
    answers = judge.as_heard(models, probes, output)
    scores, hub = (
        measure(answers, SIZE, output) for measure in (judge.line_up.scores, judge.line_up.hub_score)
    )
    return ((rank(scores) == 1) & (scores[:, 0] > (-torch.inf if hub is None else hub))).tolist()
