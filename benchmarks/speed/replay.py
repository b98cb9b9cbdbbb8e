"""What the jobs of an audit would cost in plain PyG.

That would take up to an hour, so one job of each kind is timed, a training for a few epochs, and its cost is
scaled to the number of such jobs and their epochs.
"""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from benchmarks.speed.descent import Descent
from benchmarks.speed.stock import one_by_one, stock_answer
from benchmarks.speed.timing import now, timed
from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.query import Query
from gnnguard_audit.models.blueprint import build
from gnnguard_audit.networks.encoding import encoding_for
from gnnguard_audit.ownership.fingerprint.graphs import Fingerprint
from gnnguard_audit.ownership.fingerprint.trained import CalibrateFingerprint, LearnFingerprint
from gnnguard_audit.ownership.lineup.members import ExamineMember
from gnnguard_audit.pool.ask import Ask, queries_of
from gnnguard_audit.pool.job import Edit
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.surrogates.fit import Fit
from gnnguard_audit.surrogates.student_queries import StudentQueries
from gnnguard_audit.surrogates.trainer import TrainingBatch
from gnnguard_audit.surrogates.weight_edits import WeightEdit
from gnnguard_audit.tasks.probes import Probes

EPOCHS = 3
# A model's answer to the fingerprint: the type of job, whether the fingerprint is in place, and whether
# attributes and edges get a gradient.
Pass = tuple[str, bool, Architecture, bool, bool]


class Replay:
    def __init__(self, dataset: Dataset, device: str, by_pair: bool = False) -> None:
        """With `by_pair`, training embeds both graphs of each pair, and not each graph once."""
        self.dataset, self.device, self.by_pair = dataset, device, by_pair
        for name in ("_training", "_pass", "_examination"):
            setattr(self, name, functools.cache(getattr(self, name)))

    def seconds(
        self, jobs: Sequence[Any], fingerprints: Mapping[bool, Fingerprint], passes: Counter[Pass]
    ) -> Counter[str]:
        """By the type of job. Types that are left out are those for which plain PyG has no other way."""
        total = Counter[str]()
        # PyG writes a layer's code at its first use, and Adam imports modules. No sample should count that.
        for architecture in {job.blueprint for job in jobs if isinstance(job, Fit)}:
            torch.optim.Adam(build(architecture, self.dataset).parameters())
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
        for (job_type, in_place, *kind), count in passes.items():
            if job_type in total:
                total[job_type] += count * self._step(fingerprints[in_place], *kind)
        return total

    def _fit(self, job: Any) -> float:
        queries = job.distillation and job.distillation.queries
        edit = job.edit and replace(job.edit, seed=0)
        kind = job.blueprint, queries, edit, job.weight_edit.tune, job.in_parts, job.declared
        setup, epoch = self._training(*kind)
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
        self,
        architecture: Architecture,
        queries: StudentQueries | None,
        edit: Edit | None,
        tune: Any,
        in_parts: bool,
        declared: bool,
    ) -> tuple[float, float]:
        """The seconds before the first epoch, and those for each epoch that a job asks for."""
        began, dataset = now(self.device), edit(self.dataset) if edit else self.dataset
        query = queries.query(dataset, generator()) if queries else dataset.graph.asking(dataset.train.items)
        draw = None if queries else dataset.level.draw(dataset.train, dataset.graph)
        targets = torch.full((len(query.items), dataset.head.width), 0.1)
        batch = TrainingBatch(self._encoded(architecture, query), targets, dataset.head.loss, 0, draw)
        descent = Descent(batch if declared else batch.in_samples(), in_parts, self.by_pair)
        network, training = build(architecture, self.dataset), Training(epochs=1 + EPOCHS)
        WeightEdit(tune=tune)(network)
        next(epochs := descent.epochs(network, training, self.device))
        setup = now(self.device) - began
        steps = descent.plan(training)[1].epochs / training.epochs
        return setup, steps * timed(lambda: next(epochs), self.device, EPOCHS)

    def _encoded(self, architecture: Architecture, query: Query) -> Query:
        encoding = encoding_for(architecture, self.dataset)
        return encoding.query(query) if encoding else query

    def _pass(self, architecture: Architecture) -> float:
        return self._answers(architecture, [self.dataset.graph])

    def _examination(self, architecture: Architecture, probes: Probes) -> float:
        """A script would run a model once for all the probes that differ only in their items."""
        queries = queries_of(probes, self.dataset).values()
        return self._answers(architecture, {(id(q.features), id(q.edge_index)): q for q in queries}.values())

    @torch.no_grad()
    def _answers(self, architecture: Architecture, queries: Iterable[Query]) -> float:
        network = build(architecture, self.dataset).to(self.device).eval()
        encoded = (self._encoded(architecture, query).to(self.device) for query in queries)
        return sum(
            timed(functools.partial(stock_answer, network, query), self.device, 1) for query in encoded
        )

    def _step(self, fingerprint: Fingerprint, architecture: Architecture, by_x: bool, by_edge: bool) -> float:
        if fingerprint.in_place:
            return self._answers(architecture, [fingerprint.query(self.dataset)])
        fingerprint = fingerprint.to(self.device)
        answer = one_by_one([build(architecture, self.dataset).to(self.device)])
        x, adjacency = (
            fingerprint.x.clone().requires_grad_(by_x),
            fingerprint.adjacency.clone().requires_grad_(by_edge),
        )

        def step() -> None:
            answers = answer(replace(fingerprint, x=x, adjacency=adjacency))
            if answers.requires_grad:
                answers.square().sum().backward()

        return timed(step, self.device, EPOCHS)
