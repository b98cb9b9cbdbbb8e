"""The reference side of an audit: the groups of a record, made by the pool when they are first needed."""

from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path

import torch
from torch import Tensor

from gnnguard_audit.case.case import Case
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest, generator
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.query import Query
from gnnguard_audit.findings.ownership import Ranked
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.models.health import answers_on
from gnnguard_audit.ownership.budget import allocate, fingerprint_share, most_telling
from gnnguard_audit.ownership.caveats import NO_UNIVERIFIER
from gnnguard_audit.ownership.fingerprint.file import load_fingerprint, save_fingerprint
from gnnguard_audit.ownership.fingerprint.graphs import Fingerprint, first_fingerprint
from gnnguard_audit.ownership.fingerprint.trained import AnswerFingerprint, RefitUniverifier, part
from gnnguard_audit.ownership.lineup.guessable import is_guessable
from gnnguard_audit.ownership.lineup.guesses import Reruns
from gnnguard_audit.ownership.lineup.line_up import LineUp
from gnnguard_audit.ownership.lineup.members import TEACHER, Embed, ExamineMember
from gnnguard_audit.ownership.lineup.ranks import stages, within
from gnnguard_audit.ownership.lineup.students import Lessons
from gnnguard_audit.ownership.plan import Plan
from gnnguard_audit.ownership.record import (
    FINGERPRINT,
    FixedSeed,
    FixedSettings,
    Group,
    LaterTwins,
    Layers,
    Matched,
    Recorded,
    TwinRange,
)
from gnnguard_audit.ownership.rounding import SPARES, Rounding
from gnnguard_audit.ownership.spending import most_twins
from gnnguard_audit.ownership.weights.comparison import WeightComparison
from gnnguard_audit.pool.ask import Ask, queries_of
from gnnguard_audit.pool.job import Job, ModelJob
from gnnguard_audit.recipes.twins import Twins
from gnnguard_audit.settings.ownership import OwnershipSettings
from gnnguard_audit.surrogates.population import SPARE
from gnnguard_audit.tasks.probes import MAIN, TASK, TRAINED, Probes
from gnnguard_audit.tasks.ranking import can_rank, ranked_items

MOST_MEMBERS = 2001


class ReferenceAnswers:
    def __init__(self, case: Case, settings: OwnershipSettings, screened: int = 0) -> None:
        self.screened = screened
        self.case, self.settings, self.plan = case, settings, Plan(case, settings)
        # Under a limit on queries all the members choose what is asked, so all are needed from the start.
        self.stages = stages(settings.alpha, case.target.selected_from, early=not settings.queries)
        if case.target.recipe and self.stages[-1] > MOST_MEMBERS:
            cause = f"this alpha needs {self.stages[-1] - 1:,} twins, and the limit is {MOST_MEMBERS - 1:,}"
            raise AuditError(
                "[ownership]", cause, "Raise `alpha`, or move the selection of runs into `train`."
            )
        self.made: dict[str, Tensors] = {}
        self.suspect_weights: dict[str, Tensors] = {}  # by their hash
        self._matcher = cache(
            lambda first, size: self.weights.matcher(case.pool.stream(self._members(first, size)))
        )

    def __call__(self, group: Group) -> Tensors:
        if str(group) not in self.made:
            self.made[str(group)] = self.rounding(group, self._make(group))
        return self.made[str(group)]

    @cached_property
    def rounding(self) -> Rounding:
        return Rounding(self._spares if self.plan.recipe else None, self.case.dataset.head.numeric)

    def _spares(self) -> Tensors:
        """They stand in no line-up, and are trained in any case."""
        spares = [self._twins.spare, *(model.job for model in self.plan.background if model.kind == SPARE)]
        return self.answers([*dict.fromkeys(spares)][:SPARES], inside=True, title="Spare twins")

    def _make(self, group: Group) -> Tensors:
        match group:
            case TwinRange(start, stop):
                return self.answers(self.plan.twins(start, stop), inside=True)
            case LaterTwins(start, stop):
                job = AnswerFingerprint(tuple(self.plan.twins(start, stop)), self.fingerprint)
                return self.case.pool.results([job], "More twins")[0]
            case Layers(first, size):
                return self.layers(self._members(first, size), thinned=True)
            case Matched(weights, first, size):
                likeness = self._matcher(first, size).likeness(self.suspect_weights[weights])
                return {} if likeness is None else {"likeness": likeness}
        makers = {
            Recorded.TARGET: self._target,
            Recorded.REPLAY: self._replay,
            Recorded.BACKGROUND: self._background,
            Recorded.TRIALS: self._trials,
            Recorded.EMBEDDINGS: self._embeddings,
            Recorded.HONEST_EMBEDDINGS: lambda: self.layers([m.job for m in self.plan.background]),
            Recorded.GUESSES: self._guesses,
            Recorded.SEARCH: self._search,
            Recorded.DECLARED: self._declared,
            Recorded.LABELS: self._labels,
            Recorded.SENT: self._sent,
            Recorded.UNIVERIFIER: self._univerifier,
        }
        return makers[group]()

    @cached_property
    def most_twins(self) -> int | None:
        return most_twins(self.plan, self.stages[-1] - 1)

    @property
    def sizes(self) -> list[int]:
        """Of the line-up, as far as the budget allows."""
        return within(self.stages, self.most_twins)

    @cached_property
    def weights(self) -> WeightComparison:
        return WeightComparison(self.case, self.case.twins is not None and self._line_up.ranked == "replay")

    @cached_property
    def fixed(self) -> FixedSettings:
        target, head = self.case.target, self.case.dataset.head
        kept, omissions = self.case.twins.fixed_seed if self.case.twins else None, []
        if not self._affords_fingerprint:
            omissions.append(f"{NO_UNIVERIFIER} The line-up needs all of so small a budget of queries.")
        elif not self._takes_fingerprint:
            omissions.append(
                f"{NO_UNIVERIFIER} The target cannot answer on a graph of the fingerprint's size."
            )
        return FixedSettings(
            head=head.id,
            width=head.width,
            alpha=self.settings.alpha,
            has_recipe=target.recipe is not None,
            has_seed=target.seed is not None,
            from_scratch=target.from_scratch,
            guessable_seed=target.seed is not None and is_guessable(target.seed),
            # A long seed may be the owner's secret, which no report holds.
            fixed_seed=FixedSeed(kept.place, kept.value if is_guessable(kept.value) else None)
            if kept
            else None,
            has_fingerprint=self._takes_fingerprint,
            selected_from=target.selected_from,
            early_stage=self.stages != stages(self.settings.alpha, target.selected_from),
            most_twins=self.most_twins,
            screened=self.screened,
            registered=target.registered,
            trial_kinds=tuple(model.kind for model in self.plan.trials),
            student_kinds=tuple(sorted({model.kind for model in self.plan.trials if model.teacher})),
            omissions=tuple(omissions),
        )

    def prepare(self) -> None:
        """Train all that every verdict needs in one go, so that no worker waits for the fingerprint."""
        self.case.pool.ensure(self.planned(), "Ownership")

    def planned(self) -> list[Job]:
        plan, jobs = self.plan, list[Job]()
        if self._takes_fingerprint and self._stored is None:
            jobs.append(plan.fingerprint(self.sizes[0]))
        if plan.recipe:
            jobs += self._examinations([plan.victim, *plan.twins(1, self.sizes[0])], inside=True)
            jobs += self._examinations([model.job for model in plan.background], inside=False)
        jobs += self._examinations([model.job for model in plan.trials], inside=False)
        return jobs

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
        return Fingerprint(**part(self._trained_fingerprint, FINGERPRINT))

    def _target(self) -> Tensors:
        if self.case.target.existing:
            answers = self.answers([self.plan.victim], inside=True)
        else:
            probes = queries_of(self._probes, self.case.dataset)
            answers = {name: self.case.target_logits(probes[name])[None] for name in (TASK, MAIN)}
        if self._takes_fingerprint:
            answers[FINGERPRINT] = self.case.target_logits(self.queries[FINGERPRINT])[None]
        if not answers[MAIN].isfinite().all():
            raise AuditError("the target", "its answers are not all finite", "Check its weights.")
        return answers

    def _members(self, first: Ranked, size: int) -> list[ModelJob]:
        return [self._twins.replay if first == "replay" else self.plan.victim, *self.plan.twins(1, size)]

    def _background(self) -> Tensors:
        models = self.plan.background
        places = {model.job: place for place, model in enumerate(models)}
        teachers = torch.tensor([places[model.teacher] if model.teacher else -1 for model in models])
        return self.answers([model.job for model in models], inside=False) | {TEACHER: teachers}

    def _embeddings(self) -> Tensors:
        return self.layers([self.plan.victim, *(model.job for model in self.plan.trials)])

    def layers(self, models: Sequence[ModelJob], thinned: bool = False) -> Tensors:
        sent = tuple(self(Recorded.SENT)[MAIN].tolist())
        jobs = [Embed(model, self._probes, sent, thinned) for model in models]
        return stacked(self.case.pool.results(jobs, "Hidden layers"))

    def _trials(self) -> Tensors:
        jobs = [model.job for model in self.plan.trials]
        answers = self.answers(jobs, inside=False)
        if self._takes_fingerprint and not self.plan.recipe:
            job = AnswerFingerprint(tuple(jobs), self.fingerprint)
            answers |= self.case.pool.results([job], "Measuring power")[0]
        return answers

    def _guesses(self) -> Tensors:
        return self.answers(Reruns(self.case).guessed, inside=True, title="Guessable seeds")

    def _replay(self) -> Tensors:
        return self.answers([self._twins.replay], inside=True, title="Replay")

    def _search(self) -> Tensors:
        target, reruns = self.weights, Reruns(self.case)
        return {
            "strength": target.strength(reruns.searches(target.weights), [*reruns.guessed, *reruns.begun])[
                None
            ]
        }

    def _declared(self) -> Tensors:
        return self.case.pool.results([Reruns(self.case).declared_search], "Replay")[0]

    @property
    def _twins(self) -> Twins:
        assert self.case.twins is not None
        return self.case.twins

    def _labels(self) -> Tensors:
        return {name: self._probes.labels(self.case.dataset, name).y for name in (TASK, TRAINED)}

    def _univerifier(self) -> Tensors:
        """Without the fingerprint's graph, which no verdict needs."""
        return {
            name: t for name, t in self._trained_fingerprint.items() if not name.startswith(f"{FINGERPRINT}.")
        }

    def _sent(self) -> Tensors:
        sizes = {name: len(query.items) for name, query in self.queries.items()}
        return allocate(sizes, self.settings.queries, self._most_telling if self.plan.recipe else None)

    def _most_telling(self, probe: str, start: int, count: int) -> Tensor:
        """All the members have an equal say. Where later twins may join them, none has: spare twins
        choose."""
        background = self(Recorded.BACKGROUND)
        if len(self.stages) == 1:
            runs = self._line_up.members(self.sizes[0])[probe]
        else:
            runs = background[probe][torch.tensor([model.kind == SPARE for model in self.plan.background])]
        lessons = Lessons.among(background[probe][:, start:], background[TEACHER])
        return start + most_telling(runs[:, start:], lessons, self.case.dataset.head, count)

    @property
    def _line_up(self) -> LineUp:
        return LineUp(self.fixed, self)

    def _examinations(self, models: Sequence[ModelJob], inside: bool) -> list[Job]:
        return [(ExamineMember if inside else Ask)(model, self._probes) for model in models]

    def answers(self, models: Sequence[ModelJob], inside: bool, title: str = "More twins") -> Tensors:
        return stacked(self.case.pool.results(self._examinations(models, inside), title))

    @cached_property
    def _probes(self) -> Probes:
        """A spare twin shows which probes can be answered, so that the choice favours no member."""
        probes = Probes(self.case.seed, self.settings.probe_data == "real")
        queries = queries_of(probes, self.case.dataset)
        self.case.target_logits(queries[MAIN])
        needed, model = (MAIN, TASK, TRAINED), self.case.target.model
        if twins := self.case.twins:
            weights = self.case.pool.results([twins.spare], "A spare twin")[0]
            model = Checkpoint(twins.spare.blueprint, weights).load(self.case.dataset)
        skip = tuple(name for name, q in queries.items() if name not in needed and not answers_on(model, q))
        ranked = b""
        if self.case.twins and probes.real and can_rank(dataset := self.case.dataset):
            ranked = ranked_items(dataset, model, generator("ranked", probes.seed)).numpy().tobytes()
        return Probes(probes.seed, probes.real, skip, ranked)

    @property
    def _affords_fingerprint(self) -> bool:
        budget = self.settings.queries
        return not budget or fingerprint_share(budget, self.plan.recipe is not None) > 0

    @cached_property
    def _takes_fingerprint(self) -> bool:
        if not self._affords_fingerprint:
            return False
        dataset, shape = self.case.dataset, self.plan.schedule.shape
        if not shape.in_place:  # the plan chose a new graph because the target answered on one
            return True
        fingerprint = first_fingerprint(dataset, shape, generator())
        return answers_on(self.case.target.model, fingerprint.query(dataset))

    @cached_property
    def _file(self) -> tuple[Path, str, str] | None:
        """The fingerprint's file, with the task and the target that it is for."""
        target, name = self.case.target, self.settings.fingerprint
        if name is None:
            return None
        identity = digest(target.existing.weights) if target.existing else target.digest
        return self.case.folder / name, self.case.dataset.task.name, identity

    @cached_property
    def _stored(self) -> Tensors | None:
        return (
            load_fingerprint(*self._file, self.settings.probe_data == "real", self.case.dataset.digest)
            if self._file and self._file[0].exists()
            else None
        )

    @cached_property
    def _trained_fingerprint(self) -> Tensors:
        if self._stored is not None:
            return self._stored
        pool, job = self.case.pool, self.plan.fingerprint(self.sizes[0])
        tensors = pool.results([job], "Fingerprint")[0]
        if self.case.target.existing is None:
            query = Fingerprint(**part(tensors, FINGERPRINT)).query(self.case.dataset)
            tensors = pool.results([RefitUniverifier(job, self.case.target_logits(query))], "Fingerprint")[0]
        if self._file:
            path, task, identity = self._file
            made = Fingerprint(**part(tensors, FINGERPRINT))
            from_data = made.seed is None if made.in_place else self.plan.schedule.shape.start == "data"
            data = self.case.dataset.digest if made.in_place else None
            save_fingerprint(path, tensors, task, identity, from_data, data)
        return tensors


def stacked(results: Sequence[Tensors]) -> Tensors:
    """Each value that all the results have, with zeros to fill up a narrower last axis."""
    stacks = {}
    for name in (name for name in results[0] if all(name in result for result in results)):
        widest = max(result[name].shape[-1] for result in results)
        stacks[name] = torch.stack(
            [torch.nn.functional.pad(r[name], (0, widest - r[name].shape[-1])) for r in results]
        )
    return stacks
