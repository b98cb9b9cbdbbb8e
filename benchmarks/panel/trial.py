"""One data set's targets, their thefts and the honest models, each put through the product's judge."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from benchmarks.datasets import load
from benchmarks.harness import runtime
from benchmarks.paper.rows import recipe_of
from gnnguard_audit.case.case import Case, Target
from gnnguard_audit.core.hashing import derive_seed, generator
from gnnguard_audit.core.heads import Head
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.ownership.answers import THEFT_SKILL, competent
from gnnguard_audit.ownership.budget import fingerprint_share
from gnnguard_audit.ownership.fingerprint.trained import AnswerFingerprint
from gnnguard_audit.ownership.judge import Judge
from gnnguard_audit.ownership.lineup.guesses import guessed_runs
from gnnguard_audit.ownership.lineup.members import HIDDEN
from gnnguard_audit.ownership.record import FINGERPRINT, Recorded, SuspectAnswers, SuspectFacts
from gnnguard_audit.ownership.references import ReferenceAnswers
from gnnguard_audit.ownership.verdict import decide
from gnnguard_audit.pool.job import ExistingModel, ModelJob
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.settings.ownership import OwnershipSettings
from gnnguard_audit.surrogates.population import Reference, Surrogates
from gnnguard_audit.surrogates.thefts import KNOWN_THEFTS, UNSEEN_THEFTS
from gnnguard_audit.tasks.probes import LINEAR, TASK

THEFTS = KNOWN_THEFTS | UNSEEN_THEFTS
TARGETS, COPIES, INDEPENDENTS = 5, 2, 36
BUDGETS = (10, 100, 1000, None)
BACKGROUNDS = (7, 28, 56, 112)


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

    def references(self, weights: Tensors, seed: int | None = None, **changes: Any) -> ReferenceAnswers:
        recipe, dataset = recipe_of(self.task, self.model), self.pool.dataset
        model = Checkpoint(recipe.blueprint, weights).load(dataset)
        target = Target(
            model=model,
            digest="",
            existing=ExistingModel(recipe.blueprint, weights),
            recipe=recipe,
            seed=seed,
        )
        return ReferenceAnswers(
            Case(dataset, target, self.pool, self.seed), replace(self.settings, **changes)
        )

    def train(self) -> int:
        """All the models in one go, which makes the largest stacks on a GPU."""
        jobs = [model.job for model in (*self.honest(0), *self.thefts(0))]
        for weights in self.pool.results([self.target(index) for index in range(TARGETS)]):
            references = self.references(weights)
            plan = references.plan
            jobs += [
                *plan.twins(1, 100),
                *guessed_runs(references.case.twins),
                *(m.job for m in (*plan.background, *plan.trials)),
            ]
        self.pool.ensure(jobs)
        return len({job.digest for job in jobs})

    def judge(self, index: int) -> dict[str, Any]:
        weights = self.pool.results([self.target(index)])[0]
        references = self.references(weights, self.target_seed(index))
        references.prepare()
        judge, head = Judge(references.fixed, references), self.pool.dataset.head
        thefts, honest = self.thefts(index), self.honest(index)
        stolen, clean = answers_of(thefts, references, inside=True), answers_of(honest, references)
        labels = references(Recorded.LABELS)
        members = judge.members(judge.sizes[0])
        worked = competent(torch.cat([stolen[TASK], members[TASK]]), labels[TASK], head, THEFT_SKILL).tolist()
        rows = [
            {"kind": model.kind, "worked": worked[i], **outcome(judge, references, stolen, i)}
            for i, model in enumerate(thefts)
        ]
        for i, row in enumerate(rows[: len(THEFTS)]):
            row["disguised"] = {
                name: outcome(judge, references, stolen, i, lambda logits, f=disguise: f(logits, head))[
                    "verdict"
                ]
                for name, disguise in DISGUISES.items()
            }
        if HIDDEN in stolen:
            for row, hit in zip(
                rows, judge.caught(stolen, (LINEAR,), "embeddings", 100).tolist(), strict=True
            ):
                row["embeddings"] = hit
        for budget in BUDGETS:
            limited = self.references(weights, self.target_seed(index), queries=budget)
            limited.made = {name: made for name, made in references.made.items() if name != "sent"}
            # The line-up needs only the fingerprint's share of the budget, not a fingerprint of that size.
            whole = references.queries[FINGERPRINT]
            fitted = whole.asking(whole.items[: fingerprint_share(budget, True) if budget else None])
            limited.queries = references.queries | {FINGERPRINT: fitted}
            asked = tuple(sorted(limited(Recorded.SENT).keys() & stolen.keys() - {TASK, FINGERPRINT}))
            thrifty = Judge(limited.fixed, limited) if budget else judge
            for output in ("logits", "labels"):
                for row, hit in zip(rows, thrifty.caught(stolen, asked, output, 100).tolist(), strict=True):
                    row[f"{budget} {output}"] = hit
        for size in BACKGROUNDS:
            background = references(Recorded.BACKGROUND)
            part = torch.randperm(len(background[TASK]), generator=generator("background"))[:size]
            fewer = copy.copy(references)
            fewer.made = references.made | {"background": {name: a[part] for name, a in background.items()}}
            smaller = Judge(references.fixed, fewer) if size < len(background[TASK]) else judge
            for row, hit in zip(rows, smaller.caught(stolen, asked, "logits", 100).tolist(), strict=True):
                row[f"background of {size}"] = hit
        unseeded = self.references(weights)
        unseeded.made = dict(references.made)
        twice = Judge(unseeded.fixed, unseeded)
        clean_rows = [{"kind": m.kind, **outcome(judge, references, clean, i)} for i, m in enumerate(honest)]
        for group, answers in ((rows, stolen), (clean_rows, clean)):
            for i, row in enumerate(group):
                row["no seed"] = outcome(twice, unseeded, answers, i)["verdict"]
        return {
            "thefts": rows,
            "honest": clean_rows,
            "copy with no seed": outcome(twice, unseeded, references(Recorded.TARGET), 0)["verdict"],
            "outlier": twice.traits(100).deviation().outlier,
        }


def answers_of(models: Sequence[Reference], references: ReferenceAnswers, inside: bool = False) -> Tensors:
    jobs = tuple(model.job for model in models)
    job = references.case.pool.results([AnswerFingerprint(jobs, references.fingerprint)])[0]
    return references.answers(jobs, inside) | job


def outcome(
    judge: Judge,
    references: ReferenceAnswers,
    answers: Tensors,
    index: int,
    disguise: Callable[[Tensor], Tensor] = Tensor.clone,
) -> dict[str, Any]:
    """The product's verdict, from the answers that an interview would have recorded."""
    facts = SuspectFacts(name="")
    heard = SuspectAnswers(facts, {name: disguise(answers[name][index]) for name in references.queries})
    finding = decide(judge.fixed, facts, judge.numbers(heard))
    found = finding.univerifier
    return {
        "verdict": finding.verdict,
        "p": finding.p_value,
        "score": found and found.score,
        "threshold": found and found.threshold,
        "failed": [check.name for check in (*finding.health, *finding.conditions) if check.passed is False],
    }
