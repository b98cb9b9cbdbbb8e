"""A model from the audit's own loop: a built-in twin, an independent or a pirate."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from gnnguard_audit.core.dataset import Dataset, Labels
from gnnguard_audit.core.hashing import generator, seeded
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.sampling import within_reach
from gnnguard_audit.models.blueprint import build, running
from gnnguard_audit.models.module import ModuleModel, weights_of
from gnnguard_audit.networks import fast
from gnnguard_audit.networks.encoding import encoding_for
from gnnguard_audit.pool.job import Edit, Job, JobContext, ModelJob, QueryOnlyModel, Result
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.surrogates.student_queries import StudentQueries
from gnnguard_audit.surrogates.trainer import TrainingBatch, train_module, train_stack
from gnnguard_audit.surrogates.weight_edits import WeightEdit
from gnnguard_audit.usercode.seeding import VARY_ALL, Seeding

# The owner's module runs at its own speed, so it is tuned on little data. A step moves its weights as far.
TUNED_ITEMS, TUNED_EDGES = 128, 4096


@dataclass(frozen=True)
class Distillation:
    """The targets are a teacher's answers to the student's queries."""

    teacher: ModelJob
    queries: StudentQueries = field(default_factory=StudentQueries)
    signal: Literal["probs", "logits", "labels"] = "probs"
    temperature: float = 1.0
    truth: float = 0.0  # the weight of the true label, on the items that the owner trained on


@dataclass(frozen=True)
class Fit(ModelJob):
    training: Training
    seed: int
    edit: Edit | None = None
    start: ModelJob | None = None  # of the same blueprint
    weight_edit: WeightEdit = field(default_factory=WeightEdit)
    distillation: Distillation | None = None
    smoothing: float = 0.0  # label smoothing
    in_parts: bool = False  # train on mini-batches, where the data is many graphs
    plain: bool = False  # train a built-in model by its `forward`, drawing dropout as PyG's own does
    seeding: Seeding = VARY_ALL
    declared: bool = (
        False  # it is the target's recipe, so it trains on the whole graph and the labels as they are
    )

    def needs(self) -> Sequence[Job]:
        return [job for job in (self.start, self.distillation and self.distillation.teacher) if job]

    def stack_key(self) -> Hashable:
        quick = isinstance(self.blueprint, Architecture) and fast.available() and not self.plain
        if not quick or not self.training.epochs:
            return None
        signal = self.distillation and self.distillation.signal
        own_validation = self.edit if self.training.keep == "best" else None
        return self.blueprint, self.training, self.weight_edit.tune, signal, own_validation

    def run(self, context: JobContext) -> Result:
        if self.stack_key() is not None:
            return self.run_stack([self], context)[0]
        # A thief has the weights, and no need of a new import.
        with running([] if self.start else [self.blueprint], self.seed, self.seeding) as run:
            module = self._module(context)
            run.begin_training()
            if self.training.epochs:
                model = ModuleModel(module, context.dataset, str(self.blueprint), context.device, plain=True)
                train_module(
                    model, self._batch(self._dataset(context), context), self.training, context.dataset
                )
        return Result(weights_of(module), self.training.epochs)

    @classmethod
    def run_stack(cls, jobs: Sequence[Self], context: JobContext) -> list[Result]:
        datasets, training = [job._dataset(context) for job in jobs], jobs[0].training
        networks: list[Any] = []
        for job in jobs:
            with seeded(job.seed):
                networks.append(job._module(context))
        batches = [
            job._encoded(job._batch(dataset, context), context)
            for job, dataset in zip(jobs, datasets, strict=True)
        ]
        batches = [b if job.declared else b.in_samples() for job, b in zip(jobs, batches, strict=True)]
        trained = train_stack(networks, batches, training, datasets[0], context.device, jobs[0].in_parts)
        return [Result(weights, training.epochs) for weights in trained]

    def _dataset(self, context: JobContext) -> Dataset:
        return self.edit(context.dataset) if self.edit else context.dataset

    def _module(self, context: JobContext) -> nn.Module:
        module = (
            context.model(self.start).module.cpu() if self.start else build(self.blueprint, context.dataset)
        )
        self.weight_edit(module)
        return module

    def _encoded(self, batch: TrainingBatch, context: JobContext) -> TrainingBatch:
        """As a stack of networks reads it."""
        assert isinstance(self.blueprint, Architecture)
        if (encoding := encoding_for(self.blueprint, context.dataset)) is None:
            return batch
        draw = batch.draw

        def encoded(rng: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
            assert draw is not None
            items, targets, weights = draw(rng)
            return encoding.items(items, batch.query), targets, weights

        return replace(batch, query=encoding.query(batch.query), draw=draw and encoded)

    def _batch(self, dataset: Dataset, context: JobContext) -> TrainingBatch:
        head, train = dataset.head, dataset.train
        if self.declared:
            query, draw = dataset.graph.asking(train.items), dataset.level.draw(train, dataset.graph)
            return TrainingBatch(query, head.targets(train.y), head.loss, self.seed, draw)
        labels = train[dataset.affordable(len(train), generator("labels", self.seed))]
        if (distillation := self.distillation) is None:
            query, start = dataset.query(labels.items), self.start
            if start and not isinstance(self.blueprint, Architecture):
                labels = labels[
                    torch.randperm(len(labels), generator=generator("few", self.seed))[:TUNED_ITEMS]
                ]
                query = within_reach(dataset.graph.asking(labels.items), TUNED_EDGES)
            # A thief keeps the scale that the stolen model answers on.
            answers = torch.no_grad()(lambda: context.model(start).logits(query).cpu()) if start else None
            targets = head.learnable(head.targets(labels.y), answers)
            targets = targets.lerp(targets.nanmean(0).nan_to_num(), self.smoothing)
            draw = dataset.level.draw(Labels(query.items, labels.y), query)
            return TrainingBatch(query, targets, head.loss, self.seed, draw)
        query, logits = _taught(distillation, dataset, labels, context, generator("view", self.seed))
        if distillation.signal == "logits":
            return TrainingBatch(query, head.learnable(logits), _squared_error, self.seed)
        hard = distillation.signal == "labels"
        targets = head.targets(head.hard(logits)) if hard else head.soften(logits, distillation.temperature)
        targets = head.learnable(targets)
        if distillation.truth:
            own, true = targets[: len(labels)], head.learnable(head.targets(labels.y))
            own.lerp_(torch.where(true.isnan(), own, true), distillation.truth)
        return TrainingBatch(query, targets, head.loss, self.seed)


def _squared_error(logits: Tensor, targets: Tensor) -> Tensor:
    return (logits - targets).mT.square().mean(-2)


@torch.no_grad()
def _taught(
    distillation: Distillation, dataset: Dataset, labels: Labels, context: JobContext, rng: torch.Generator
) -> tuple[Query, Tensor]:
    """What the student asks, and the teacher's logits."""
    graph = dataset.sample
    if isinstance(distillation.teacher, QueryOnlyModel):
        asked = torch.randperm(len(graph.items), generator=rng)[
            : 1 + int(distillation.queries.share * len(graph.items))
        ]
        return graph.asking(graph.items[asked]), context.result(distillation.teacher)["logits"][asked]
    query = distillation.queries.query(dataset, rng)
    if distillation.truth:
        assert query is graph, "true labels are known on the whole real graph only"
        query = dataset.query(torch.cat([labels.items, dataset.sampled_items]))
    return query, context.model(distillation.teacher).logits(query).cpu()
