"""What the jobs of an audit would cost in plain PyG.

That would take up to an hour, so one job of each kind is timed, a training for a few epochs, and its cost is
scaled to the number of such jobs and their epochs.
"""

import functools
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.plain import cached
from benchmarks.speed.stock import Stock, one_by_one
from benchmarks.speed.timing import now, timed
from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.query import Query
from gnnguard_audit.ownership.fingerprint.graphs import Fingerprint
from gnnguard_audit.ownership.fingerprint.trained import CalibrateFingerprint, LearnFingerprint
from gnnguard_audit.ownership.lineup.members import ExamineMember
from gnnguard_audit.pool.ask import Ask, queries_of
from gnnguard_audit.settings.recipe import Architecture
from gnnguard_audit.surrogates.fit import Fit
from gnnguard_audit.surrogates.student_queries import StudentQueries
from gnnguard_audit.surrogates.weight_edits import WeightEdit
from gnnguard_audit.tasks.probes import Probes

EPOCHS = 3
# A model's answer to the fingerprint: the type of job, and whether attributes and edges get a gradient.
Pass = tuple[str, Architecture, bool, bool]
LOSSES = {"accuracy": F.cross_entropy, "ROC AUC": F.binary_cross_entropy_with_logits}


class Replay:
    def __init__(self, dataset: Dataset, device: str, by_pair: bool = False) -> None:
        """With `by_pair`, training embeds both graphs of each pair, and not each graph once."""
        self.dataset, self.device, self.by_pair = dataset, device, by_pair
        for name in ("_training", "_pass", "_examination"):
            setattr(self, name, functools.cache(getattr(self, name)))

    def seconds(self, jobs: Iterable[Any], fingerprint: Fingerprint, passes: Counter[Pass]) -> Counter[str]:
        """By the type of job. Types that are left out are those for which plain PyG has no other way."""
        total = Counter[str]()
        costs = {
            Fit: self._fit,
            Ask: self._ask,
            ExamineMember: self._ask,
            LearnFingerprint: self._guard,
            CalibrateFingerprint: self._guard,
        }
        for job in jobs:
            if cost := costs.get(type(job)):
                total[type(job).__name__] += cost(job)
        for (job_type, *kind), count in passes.items():
            if job_type in total:
                total[job_type] += count * self._step(fingerprint.to(self.device), *kind)
        return total

    def _fit(self, job: Any) -> float:
        queries = job.distillation and job.distillation.queries
        setup, epoch = self._training(job.blueprint, queries, job.weight_edit.tune)
        teacher = self._pass(job.distillation.teacher.blueprint) if queries else 0
        return setup + teacher + epoch * job.training.epochs

    def _ask(self, job: Any) -> float:
        return self._examination(replace(job.model.blueprint, dropout=0.0), job.questions)

    def _guard(self, job: Any) -> float:
        """Each model is scored on the task once. Its answers on the fingerprint are among the `passes`."""
        models = (
            job.needs()
            if isinstance(job, LearnFingerprint)
            else [m.job for m in (*job.pirates, *job.independents)]
        )
        return sum(self._pass(replace(model.blueprint, dropout=0.0)) for model in models)

    def _training(
        self, architecture: Architecture, queries: StudentQueries | None, tune: Any
    ) -> tuple[float, float]:
        """The seconds before the first epoch, and those of an epoch."""
        dataset, rng, began = self.dataset, generator(), now(self.device)
        query = queries.query(dataset, rng) if queries else dataset.graph.asking(dataset.train.items)
        draw = None if queries else dataset.level.draw(dataset.train, dataset.graph)
        if query.batch is not None and dataset.level.arity == 1:  # a script batches the graphs that it needs
            query = query.take_graphs(query.items[:, 0])
        elif self.by_pair:
            graphs = query.take_graphs(query.items.flatten())
            query = graphs.asking(graphs.items.view(-1, 2))
        query, model = query.to(self.device), Stock(architecture, dataset).to(self.device)
        WeightEdit(tune=tune)(model)
        optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], weight_decay=5e-4)
        loss = LOSSES.get(dataset.head.metric, F.mse_loss)
        setup = now(self.device) - began

        def epoch() -> None:
            asked = query.asking(torch.cat([query.items, draw(rng)[0].to(self.device)])) if draw else query
            optimizer.zero_grad()
            logits = model(asked)
            loss(logits, torch.full_like(logits, 0.1)).backward()
            optimizer.step()

        with cached(model):
            return setup, timed(epoch, self.device, EPOCHS)

    def _pass(self, architecture: Architecture) -> float:
        return self._answers(architecture, [self.dataset.graph])

    def _examination(self, architecture: Architecture, probes: Probes) -> float:
        """A script would run a model once for all the probes that differ only in their items."""
        queries = queries_of(probes, self.dataset).values()
        return self._answers(architecture, {(id(q.features), id(q.edge_index)): q for q in queries}.values())

    @torch.no_grad()
    def _answers(self, architecture: Architecture, queries: Iterable[Query]) -> float:
        model = Stock(architecture, self.dataset).to(self.device).eval()
        return sum(timed(functools.partial(model, q.to(self.device)), self.device, 1) for q in queries)

    def _step(self, fingerprint: Fingerprint, architecture: Architecture, by_x: bool, by_edge: bool) -> float:
        answer = one_by_one([Stock(architecture, self.dataset, on_fingerprint=True).to(self.device)])
        x, adjacency = (
            fingerprint.x.clone().requires_grad_(by_x),
            fingerprint.adjacency.clone().requires_grad_(by_edge),
        )

        def step() -> None:
            answers = answer(replace(fingerprint, x=x, adjacency=adjacency))
            if answers.requires_grad:
                answers.square().sum().backward()

        return timed(step, self.device, EPOCHS)
