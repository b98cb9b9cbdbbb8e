"""The reference side of an audit: the groups of a record, made by the pool when they are first needed."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import torch

from gnnguard_audit.case import Case
from gnnguard_audit.data.domains import Domain
from gnnguard_audit.errors import AuditError
from gnnguard_audit.hashing import digest, generator
from gnnguard_audit.models.blueprint import Weighted
from gnnguard_audit.models.boundary import Model, Tensors
from gnnguard_audit.ownership.budget import allocate
from gnnguard_audit.ownership.fingerprint import Fingerprint, first_fingerprint
from gnnguard_audit.ownership.guard import Recite, Reteach, part
from gnnguard_audit.ownership.guard_file import load_guard, save_guard
from gnnguard_audit.ownership.guessable import is_guessable
from gnnguard_audit.ownership.lineup import stages
from gnnguard_audit.ownership.origin import Origin
from gnnguard_audit.ownership.plan import Plan
from gnnguard_audit.ownership.probes import MAIN, TASK, TRAINED, Examine, Probes
from gnnguard_audit.ownership.record import FINGERPRINT, Terms
from gnnguard_audit.pool.ask import Ask, queries_of
from gnnguard_audit.pool.job import Job, ModelJob
from gnnguard_audit.pool.population import SPARE
from gnnguard_audit.query import Query
from gnnguard_audit.settings.ownership import OwnershipSettings

MOST_MEMBERS = 2000


class References:
    def __init__(self, case: Case, settings: OwnershipSettings) -> None:
        self.case, self.settings, self.plan = case, settings, Plan(case, settings)
        self.sizes = stages(settings.alpha, case.target.selected_from)
        if case.target.recipe and self.sizes[-1] > MOST_MEMBERS:
            cause = f"this alpha needs {self.sizes[-1] - 1:,} twins, and the limit is {MOST_MEMBERS - 1:,}"
            raise AuditError(
                "[ownership]", cause, "Raise `alpha`, or move the selection of runs into `train`."
            )
        self.made: dict[str, Tensors] = {}

    def __call__(self, name: str) -> Tensors:
        if name not in self.made:
            kind, *bounds = name.split("-")
            self.made[name] = getattr(self, f"_{kind}")(*map(int, bounds))
        return self.made[name]

    @cached_property
    def terms(self) -> Terms:
        target, space = self.case.target, self.case.dataset.space
        omissions = []
        if not self._takes_fingerprint:
            omissions.append(
                "The Univerifier: the target cannot answer on a graph of the fingerprint's size."
            )
        return Terms(
            space=space.id,
            width=space.width,
            alpha=self.settings.alpha,
            has_recipe=target.recipe is not None,
            has_seed=target.seed is not None,
            guessable_seed=target.seed is not None and is_guessable(target.seed),
            fixed_seed=self.plan.origin.fixed_seed if self.plan.origin else None,
            has_guard=self._takes_fingerprint,
            selected_from=target.selected_from,
            trial_kinds=tuple(model.kind for model in self.plan.trials),
            student_kinds=tuple(sorted({model.kind for model in self.plan.trials if model.is_student})),
            omissions=tuple(omissions),
        )

    def prepare(self) -> None:
        """Train all that every verdict needs in one go, so that no worker waits for the fingerprint."""
        plan, jobs = self.plan, list[Job]()
        if self._takes_fingerprint and self._stored is None:
            jobs.append(plan.guard(self.sizes[0]))
        if plan.recipe:
            jobs += self._examinations([plan.victim, *plan.twins(1, self.sizes[0])], inside=True)
            jobs += self._examinations([model.job for model in plan.background], inside=False)
        jobs += self._examinations([model.job for model in plan.trials], inside=True)
        self.case.pool.ensure(jobs, "Ownership")

    @cached_property
    def queries(self) -> dict[str, Query]:
        """What a suspect may be asked, before any budget. The first is the one that the health probes
        repeat."""
        probes = queries_of(self._probes, self.case.dataset)
        first = TASK if self._probes.real else MAIN
        queries = {first: probes[first]}
        if self.plan.recipe:
            queries |= {name: query for name, query in probes.items() if name not in (TASK, TRAINED)}
        if self._takes_fingerprint:
            queries[FINGERPRINT] = self.fingerprint.query(self.case.dataset)
        return queries

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint(**part(self._whole_guard, FINGERPRINT))

    def _target(self) -> Tensors:
        if self.case.target.given:
            answers = self.answers([self.plan.victim], inside=True)
        else:
            probes = queries_of(self._probes, self.case.dataset)
            answers = {name: self.plan.target_logits(probes[name])[None] for name in (TASK, MAIN)}
        if self._takes_fingerprint:
            answers[FINGERPRINT] = self.plan.target_logits(self.queries[FINGERPRINT])[None]
        if not answers[MAIN].isfinite().all():
            raise AuditError("the target", "its answers are not all finite", "Check its weights.")
        return answers

    def _twins(self, start: int, stop: int) -> Tensors:
        return self.answers(self.plan.twins(start, stop), inside=True)

    def _background(self) -> Tensors:
        return self.answers([model.job for model in self.plan.background], inside=False)

    def _trials(self) -> Tensors:
        jobs = [model.job for model in self.plan.trials]
        answers = self.answers(jobs, inside=True)
        if self._takes_fingerprint and not self.plan.recipe:
            recital = Recite(tuple(jobs), self.fingerprint)
            answers |= self.case.pool.results([recital], "Measuring power")[0]
        return answers

    def _guesses(self) -> Tensors:
        return self.answers(self._origin.guesses(), inside=True, title="Guessable seeds")

    def _replay(self) -> Tensors:
        return self.answers([self._origin.replay], inside=True, title="Replay")

    def _search(self) -> Tensors:
        found = self.case.pool.results(self._origin.searches(), "Searching for a guessable seed")
        return {"strength": torch.cat([part["strength"] for part in found]).max()[None]}

    def _declared(self) -> Tensors:
        return self.case.pool.results([self._origin.own_search()], "Replay")[0]

    @property
    def _origin(self) -> Origin:
        assert self.plan.origin is not None
        return self.plan.origin

    def _labels(self) -> Tensors:
        return {name: self._probes.labels(self.case.dataset, name).y for name in (TASK, TRAINED)}

    def _guard(self) -> Tensors:
        """Without the fingerprint's graph, which no verdict needs."""
        return {name: t for name, t in self._whole_guard.items() if not name.startswith(f"{FINGERPRINT}.")}

    def _sent(self) -> Tensors:
        spread = {}
        if self.plan.recipe and self.settings.queries:
            spare = torch.tensor([model.kind == SPARE for model in self.plan.background])
            space, answers = self.case.dataset.space, self("background")
            for name in (name for name in self.queries if name in answers):
                values = space.stabilised(answers[name])
                signal, noise = (values[group].var(0, correction=0).sum(1) for group in (spare, ~spare))
                spread[name] = signal / (noise + 0.3 * noise.mean())
        return allocate(
            {name: len(q.items) for name, q in self.queries.items()}, self.settings.queries, spread
        )

    def _examinations(self, models: Sequence[ModelJob], inside: bool) -> list[Job]:
        return [(Examine if inside else Ask)(model, self._probes) for model in models]

    def answers(self, models: Sequence[ModelJob], inside: bool, title: str = "More twins") -> Tensors:
        return stacked(self.case.pool.results(self._examinations(models, inside), title))

    @cached_property
    def _probes(self) -> Probes:
        """A spare twin shows which probes can be answered, so that the choice favours no member."""
        probes = Probes(self.case.seed, self.settings.probe_data == "real")
        queries = queries_of(probes, self.case.dataset)
        self.plan.target_logits(queries[MAIN])
        needed, model = (MAIN, TASK, TRAINED), self.case.target.model
        if origin := self.plan.origin:
            weights = self.case.pool.results([origin.spare], "A spare twin")[0]
            model = Weighted(origin.spare.blueprint, weights).load(self.case.dataset)
        skip = tuple(name for name, q in queries.items() if name not in needed and not _answers(model, q))
        return Probes(probes.seed, probes.real, skip)

    @cached_property
    def _takes_fingerprint(self) -> bool:
        dataset = self.case.dataset
        domain = Domain.of(dataset.graph.x[:64])
        fingerprint = first_fingerprint(dataset, domain, self.plan.schedule.shape, generator())
        return _answers(self.case.target.model, fingerprint.query(dataset))

    @cached_property
    def _file(self) -> tuple[Path, str, str] | None:
        """The fingerprint's file, with the task and the target that it is for."""
        target, name = self.case.target, self.settings.fingerprint
        if name is None:
            return None
        identity = digest(target.given.weights) if target.given else target.digest
        return self.case.folder / name, self.case.dataset.task.name, identity

    @cached_property
    def _stored(self) -> Tensors | None:
        return (
            load_guard(*self._file, self.settings.probe_data == "real")
            if self._file and self._file[0].exists()
            else None
        )

    @cached_property
    def _whole_guard(self) -> Tensors:
        if self._stored is not None:
            return self._stored
        pool, job = self.case.pool, self.plan.guard(self.sizes[0])
        tensors = pool.results([job], "Fingerprint")[0]
        if self.case.target.given is None:
            query = Fingerprint(**part(tensors, FINGERPRINT)).query(self.case.dataset)
            tensors = pool.results([Reteach(job, self.plan.target_logits(query))], "Fingerprint")[0]
        if self._file:
            path, task, identity = self._file
            save_guard(path, tensors, task, identity, self.plan.schedule.shape.start == "data")
        return tensors


def _answers(model: Model, query: Query) -> bool:
    """A model that divides by a node's degree, or by the sum of its features, may give NaN."""
    try:
        return not model.ask(query).isnan().any()
    except AuditError:
        return False


def stacked(results: Sequence[Tensors]) -> Tensors:
    """Each value that all the results have, with zeros to fill up a narrower last axis."""
    stacks = {}
    for name in (name for name in results[0] if all(name in result for result in results)):
        widest = max(result[name].shape[-1] for result in results)
        stacks[name] = torch.stack(
            [torch.nn.functional.pad(r[name], (0, widest - r[name].shape[-1])) for r in results]
        )
    return stacks
