"""The kinds of theft, and of honest model, that the pool knows how to make."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from gnnguard_audit.core.hashing import derive_seed
from gnnguard_audit.core.task import Task
from gnnguard_audit.pool.job import ModelJob
from gnnguard_audit.settings.recipe import Architecture, Kind, Training
from gnnguard_audit.surrogates.data_edits import OtherDomain, Resplit, Subset
from gnnguard_audit.surrogates.fit import Distillation, Fit
from gnnguard_audit.surrogates.student_queries import StudentQueries
from gnnguard_audit.surrogates.usual import UsualModels, usual_models
from gnnguard_audit.surrogates.weight_edits import WeightEdit

GRAPH_KINDS: tuple[Kind, ...] = ("gcn", "sage", "gat", "gin")
SHORT = 10  # the paper's epochs of fine-tuning and retraining
STUDY = 1.5  # a student needs longer than its teacher did: it fits every answer, not only the labels


@dataclass(frozen=True)
class JobBuilder:
    """Makes one model's job. Its seed also decides whatever the kind leaves open."""

    task: Task
    seed: int
    in_parts: bool = False  # as a `Fit` has it

    @property
    def usual(self) -> UsualModels:
        return usual_models(self.task)

    def pick(self, what: str, *options: Any) -> Any:
        return random.Random(derive_seed(self.seed, what)).choice(options)

    def another(self, role: str) -> JobBuilder:
        return replace(self, seed=derive_seed(self.seed, role))

    def architecture(self, kind: Kind | None = None, **changes: Any) -> Architecture:
        kind = kind or self.pick("kind", *GRAPH_KINDS)
        shape = self.pick("shape", *self.usual.shapes)
        return replace(shape, kind=kind, heads=2 if kind == "gat" else 1, **changes)

    def training(self, epochs: float = 1.0, **changes: Any) -> Training:
        """`epochs` is a multiple of the task's usual number."""
        return replace(self.usual.training, epochs=round(epochs * self.usual.training.epochs), **changes)

    def scratch(self, kind: Kind | None = None, training: Training | None = None, **options: Any) -> ModelJob:
        return Fit(
            self.architecture(kind), training or self.training(), self.seed, in_parts=self.in_parts, **options
        )

    def altered(self, victim: ModelJob, epochs: int = 0, lr: float = 0.01, **weight_edit: Any) -> ModelJob:
        """The victim's weights, changed and then trained on labels that the thief has."""
        edit = self.pick("labels", None, Resplit(self.seed), Subset(0.7, self.seed)) if epochs else None
        training = replace(self.usual.training, epochs=epochs, lr=lr)
        return Fit(victim.blueprint, training, self.seed, edit, victim, WeightEdit(**weight_edit))

    def part(self) -> StudentQueries:
        """The paper's 50% to 80% of the data."""
        return StudentQueries(share=self.pick("share", 0.5, 0.6, 0.7, 0.8))

    def student(
        self,
        teacher: ModelJob,
        kind: Kind | None = None,
        queries: StudentQueries | None = None,
        dropout: float = 0.0,
        **how: Any,
    ) -> ModelJob:
        training = self.training(STUDY, weight_decay=self.usual.training.weight_decay if dropout else 0.0)
        training = self.usual.student or training
        distillation = Distillation(teacher, queries or StudentQueries(), **how)
        return Fit(
            self.architecture(kind, dropout=dropout),
            training,
            self.seed,
            distillation=distillation,
            in_parts=self.in_parts,
        )


Theft = Callable[[JobBuilder, ModelJob], ModelJob]

# Section 4.1.2 of the paper also retrains all layers from a new start. That takes nothing from the target:
# it is an under-trained independent, and is among them here.
PAPER_THEFTS: dict[str, Theft] = {
    "fine-tuned, last layer": lambda m, v: m.altered(v, SHORT, 1e-3, tune="head"),
    "GCN student": lambda m, v: m.student(v, "gcn", m.part(), signal="logits"),
    "fine-tuned, all layers": lambda m, v: m.altered(v, SHORT, 1e-3),
    "GraphSAGE student": lambda m, v: m.student(v, "sage", m.part(), signal="logits"),
    "last layer retrained": lambda m, v: m.altered(v, SHORT, 0.03, reset="head", tune="head"),
    "GAT student": lambda m, v: m.student(v, "gat", m.part(), signal="logits"),
    "pruned 20% to 60%": lambda m, v: m.altered(v, prune=m.pick("prune", 0.2, 0.3, 0.4, 0.5, 0.6)),
    "GIN student": lambda m, v: m.student(v, "gin", m.part(), signal="logits"),
}
# The Univerifier and the line-up's background learn from these.
KNOWN_THEFTS: dict[str, Theft] = PAPER_THEFTS | {
    "student on all the data": lambda m, v: m.student(v),
    "fine-tuned at length": lambda m, v: m.altered(v, m.usual.training.epochs // 2, m.pick("lr", 1e-3, 5e-3)),
    "student of labels only": lambda m, v: m.student(v, signal="labels"),
    "new head, all layers tuned": lambda m, v: m.altered(v, 3 * SHORT, 5e-3, reset="head"),
    "regularised student": lambda m, v: m.student(v, dropout=0.5),
    "pruned 80% and tuned": lambda m, v: m.altered(v, SHORT, 3e-3, prune=0.8),
    "student on 30% of the data": lambda m, v: m.student(v, queries=StudentQueries(share=0.3)),
    "data-free student": lambda m, v: m.student(v, queries=StudentQueries(graph="synthetic")),
}
# Nothing learns from these or was tuned on them, so they measure the power against a thief's new idea.
UNSEEN_THEFTS: dict[str, Theft] = {
    "int8": lambda m, v: m.altered(v, int8=True),
    "pruned 90% and tuned": lambda m, v: m.altered(v, 2 * SHORT, 3e-3, prune=0.9),
    "student on rebuilt edges": lambda m, v: m.student(v, queries=StudentQueries(graph="rebuilt")),
    "student on a shadow graph": lambda m, v: m.student(v, queries=StudentQueries(graph="shadow")),
    "student with true labels mixed in": lambda m, v: m.student(v, truth=0.5),
    "student of a student": lambda m, v: m.student(m.another("teacher").student(v)),
    "student on 20% of the data": lambda m, v: m.student(v, queries=StudentQueries(share=0.2)),
    "MLP student": lambda m, v: m.student(v, "mlp", temperature=2.0),
}

# What can be done with a model's answers on the real data, and no weights. Every such kind is named a
# student.
ANSWER_THEFTS: dict[str, Theft] = {
    kind: theft for kind, theft in KNOWN_THEFTS.items() if "student" in kind and kind != "data-free student"
}

Honest = Callable[[JobBuilder], ModelJob]


def _from_another_domain(builder: JobBuilder) -> ModelJob:
    start = Fit(
        builder.architecture(),
        builder.training(0.3),
        builder.another("start").seed,
        OtherDomain(builder.seed),
        in_parts=builder.in_parts,
    )
    return Fit(start.blueprint, builder.training(), builder.seed, start=start, in_parts=builder.in_parts)


PAPER_INDEPENDENTS: dict[str, Honest] = {
    "GCN": lambda m: m.scratch("gcn"),
    "GraphSAGE": lambda m: m.scratch("sage"),
    "GAT": lambda m: m.scratch("gat"),
    "GIN": lambda m: m.scratch("gin"),
    "pretrained on another domain": _from_another_domain,
}
WIDE_INDEPENDENTS: dict[str, Honest] = PAPER_INDEPENDENTS | {
    "under-trained": lambda m: m.scratch(training=m.training(m.pick("epochs", 0.15, 0.3))),
    "another split": lambda m: m.scratch(edit=Resplit(m.seed)),
    "smoothed labels": lambda m: m.scratch(smoothing=0.1),
    "MLP": lambda m: m.scratch("mlp"),
}
