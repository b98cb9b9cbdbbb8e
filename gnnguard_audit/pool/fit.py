"""A model from the harness's own loop: a built-in twin, an independent or a pirate."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from gnnguard_audit.hashing import generator
from gnnguard_audit.models.blueprint import build, running, seeded
from gnnguard_audit.models.module import ModuleModel, weights_of
from gnnguard_audit.pool.job import Bench, Edit, Job, ModelJob, Result, Transcript
from gnnguard_audit.pool.surgery import Surgery
from gnnguard_audit.pool.trainer import Lesson, train_module, train_stack
from gnnguard_audit.pool.views import View
from gnnguard_audit.query import Query
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.tasks.base import Dataset
from gnnguard_audit.usercode.seeding import VARY_ALL, Seeding


@dataclass(frozen=True)
class Teaching:
    """Distillation: the targets are a teacher's answers on a view of the data."""

    teacher: ModelJob
    view: View = field(default_factory=View)
    signal: Literal["probs", "logits", "labels"] = "probs"
    temperature: float = 1.0
    truth: float = 0.0  # the weight of the true label, on the items that the owner trained on


@dataclass(frozen=True)
class Fit(ModelJob):
    training: Training
    seed: int
    edit: Edit | None = None
    start: ModelJob | None = None  # of the same blueprint
    surgery: Surgery = field(default_factory=Surgery)
    teaching: Teaching | None = None
    smoothing: float = 0.0  # label smoothing
    plain: bool = False  # train a built-in model by its `forward`, drawing dropout as PyG's own does
    seeding: Seeding = VARY_ALL

    def needs(self) -> Sequence[Job]:
        return [job for job in (self.start, self.teaching and self.teaching.teacher) if job]

    def stack_key(self) -> Hashable:
        if not isinstance(self.blueprint, Architecture) or self.plain or not self.training.epochs:
            return None
        signal = self.teaching and self.teaching.signal
        own_validation = self.edit if self.training.keep == "best" else None
        return self.blueprint, self.training, self.surgery.tune, signal, own_validation

    def run(self, bench: Bench) -> Result:
        if self.stack_key() is not None:
            return self.run_stack([self], bench)[0]
        # A thief has the weights, and no need of a new import.
        with running([] if self.start else [self.blueprint], self.seed, self.seeding) as run:
            module = self._module(bench)
            run.begin_training()
            if self.training.epochs:
                called = _Plain(module) if self.plain else module
                model = ModuleModel(called, bench.dataset, str(self.blueprint), bench.device)
                train_module(model, self._lesson(self._dataset(bench), bench), self.training, bench.dataset)
        return Result(weights_of(module), self.training.epochs)

    @classmethod
    def run_stack(cls, jobs: Sequence[Self], bench: Bench) -> list[Result]:
        datasets, training = [job._dataset(bench) for job in jobs], jobs[0].training
        networks: list[Any] = []
        for job in jobs:
            with seeded(job.seed):
                networks.append(job._module(bench))
        lessons = [job._lesson(dataset, bench) for job, dataset in zip(jobs, datasets, strict=True)]
        trained = train_stack(networks, lessons, training, datasets[0], bench.device)
        return [Result(weights, training.epochs) for weights in trained]

    def _dataset(self, bench: Bench) -> Dataset:
        return self.edit(bench.dataset) if self.edit else bench.dataset

    def _module(self, bench: Bench) -> nn.Module:
        module = bench.model(self.start).module.cpu() if self.start else build(self.blueprint, bench.dataset)
        self.surgery(module)
        return module

    def _lesson(self, dataset: Dataset, bench: Bench) -> Lesson:
        space, train = dataset.space, dataset.train
        if self.teaching is None:
            targets = space.targets(train.y)
            draw = dataset.task.draw(train, dataset.graph)
            targets = targets.lerp(targets.mean(0), self.smoothing)
            return Lesson(dataset.graph.asking(train.items), targets, space.loss, self.seed, draw)
        teaching = self.teaching
        query, logits = _taught(teaching, dataset, bench, generator("view", self.seed))
        if teaching.signal == "logits":
            return Lesson(query, logits, _squared_error, self.seed)
        hard = teaching.signal == "labels"
        targets = space.targets(space.hard(logits)) if hard else space.soften(logits, teaching.temperature)
        if teaching.truth:
            targets[: len(train)].lerp_(space.targets(train.y), teaching.truth)
        return Lesson(query, targets, space.loss, self.seed)


class _Plain(nn.Module):
    """Hides that a network is built in, so that it is called like any module."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, *arguments: Tensor) -> Tensor:
        return self.network(*arguments)


def _squared_error(logits: Tensor, targets: Tensor) -> Tensor:
    return (logits - targets).mT.square().mean(-2)


@torch.no_grad()
def _taught(teaching: Teaching, dataset: Dataset, bench: Bench, rng: torch.Generator) -> tuple[Query, Tensor]:
    """What the student asks, and the teacher's logits."""
    graph = dataset.graph
    if isinstance(teaching.teacher, Transcript):
        asked = torch.randperm(len(graph.items), generator=rng)[
            : 1 + int(teaching.view.share * len(graph.items))
        ]
        return graph.asking(graph.items[asked]), bench.result(teaching.teacher)["logits"][asked]
    query = teaching.view.query(dataset, rng)
    if teaching.truth:
        assert query is graph, "true labels are known on the whole real graph only"
        query = query.asking(torch.cat([dataset.train.items, query.items]))
    return query, bench.model(teaching.teacher).logits(query).cpu()
