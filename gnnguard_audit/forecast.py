"""Before any long work: all that would stop an audit or weaken it, and what it will cost."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from gnnguard_audit.audit import Audit
from gnnguard_audit.case.case import Case
from gnnguard_audit.case.loading import open_suspect
from gnnguard_audit.core.durations import duration
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.findings.texts import without_seed
from gnnguard_audit.ownership.lineup.guessable import is_guessable
from gnnguard_audit.ownership.lineup.ranks import p_value
from gnnguard_audit.ownership.references import ReferenceAnswers
from gnnguard_audit.ownership.spending import other_runs
from gnnguard_audit.pool.job import Job
from gnnguard_audit.pool.workers import reproducible, worker_count
from gnnguard_audit.privacy.checks import PrivacyAudit
from gnnguard_audit.recipes.twins import Twins
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.sources import SuspectSource

CACHED = "Cost: the reference models are all in the cache."
NEVER_DERIVED = "No suspect can be `derived`"


@dataclass
class Forecast:
    problems: list[str] = field(default_factory=list)  # each would make a test fail without a finding
    notes: list[str] = field(default_factory=list)
    cost: str = ""

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except AuditError as error:
            self.problems.append(str(error))

    def lines(self) -> list[str]:
        found = [*(f"Problem: {text}" for text in self.problems), *(f"Note: {text}" for text in self.notes)]
        return [*found, *filter(None, [self.cost])]


def forecast(audit: Audit, runtime: Runtime, only_if_long: bool = False) -> Forecast:
    """It runs the recipe a few times, and sends nothing to a service. The cost is for that `runtime`.

    With `only_if_long`, it opens no suspect unless there are models to train.
    """
    request, found, case = audit.request, Forecast(), None
    with found.noting():
        case = audit.open(guarded=True)
    if case:
        with reproducible():
            _plan(audit, case, runtime, found)
    if found.cost != CACHED or not only_if_long:
        for source in (each for each in request.sources if each.file):
            with found.noting():
                _try_suspect(audit, case, source)
    return without_seed(found, request.target_seed)


def _try_suspect(audit: Audit, case: Case | None, source: SuspectSource) -> None:
    folder = audit.request.folder
    if not os.path.exists(path := folder / str(source.file)):
        raise AuditError(path, "there is no such file", "Check `file`.")
    if case:
        with open_suspect(source, case.dataset, folder, audit.runtime, case.target.recipe) as suspect:
            suspect.model.ask(case.dataset.sample)


def _plan(audit: Audit, case: Case, runtime: Runtime, found: Forecast) -> None:
    settings, jobs = audit.request.settings, list[Job]()
    if case.twins:
        with found.noting():
            found.notes += _on_seeds(case.twins)
    if audit.request.sources or not settings.privacy:
        with found.noting():
            jobs += (references := ReferenceAnswers(case, settings.ownership)).planned()
            found.notes += [on_reach(references)] if case.twins else []
    if settings.privacy:
        with found.noting():
            privacy = PrivacyAudit(case, settings.privacy)
            jobs += privacy.planned()
            if obstacle := privacy.study.obstacle:
                (found.problems if settings.privacy.limited() else found.notes).append(obstacle)
    if not found.problems or jobs:
        with found.noting():
            found.cost = _cost(case, runtime, [job for job in case.pool.missing(jobs) if job.trains])


def _on_seeds(twins: Twins) -> list[str]:
    if kept := twins.fixed_seed:
        remedy = "A stranger who runs the same code gets the same model honestly."
        if not is_guessable(kept.value):
            remedy = (
                "If nobody else had the code, that seed is secret: under [target], add `seed = N` with it."
            )
        return [f"{NEVER_DERIVED}, since the seed at {kept.place} gives every run one start. {remedy}"]
    if twins.secret is None:
        return ["No `seed` is declared for the target. With it, the audit would catch more students."]
    if is_guessable(twins.secret):
        return [f"{NEVER_DERIVED}, since the target's seed is one that a stranger may have used too."]
    if not twins.remakes_target:
        return ["A run from the declared seed does not end near the target. Check the seed and the recipe."]
    return []


def on_reach(references: ReferenceAnswers) -> str:
    """What the line-up takes for each verdict, and what a budget leaves of that."""
    others, settings, sizes = other_runs(references.plan), references.settings, references.sizes
    needed, whole = references.stages[-1] - 1, others + references.stages[-1] - 1
    target = references.case.target
    by_weights = target.from_scratch if target.seed is None else not is_guessable(target.seed)
    if sizes == references.stages:
        copies = ", and for a copy that its weights prove" * by_weights
        stops = f" It stops at {sizes[0] - 1} twins for most honest suspects{copies}." * (len(sizes) > 1)
        return (
            f"An accusation by the line-up takes {needed} twins, "
            f"and {whole} runs of the recipe in all.{stops}"
        )
    least = p_value(1, sizes[-1], target.selected_from)
    thefts = "A file that keeps the target's weights can still be `derived`. Any other" if by_weights else "A"
    return (
        f"A `budget` of {settings.budget} allows {sizes[-1] - 1} twins, which can clear a suspect. {thefts}"
        f" theft can only be `suspected`, with p = {least:.2g} at best. {needed + 1 - sizes[-1]} more runs,"
        f" {whole} in all, would allow the line-up to give `derived` at alpha = {settings.alpha:g}."
    )


def _cost(case: Case, runtime: Runtime, jobs: list[Job]) -> str:
    if not jobs:
        return CACHED
    runs = list(filter(case.target.recipe.made, jobs)) if case.target.recipe else []
    text = f"Cost: {len(runs)} runs of the recipe, and {len(jobs) - len(runs)} models of the audit's own."
    if not runs:
        return text
    seconds = []
    for run in runs[:2]:  # the first may wait for workers to start
        began = time.perf_counter()
        case.pool.ensure([run], "Timing a run")
        seconds.append(time.perf_counter() - began)
    workers = 1 if runtime.scheduler else worker_count(runtime, case.dataset)
    whole = f"{duration(len(runs) * min(seconds) / workers)} on {workers} worker{'s' * (workers > 1)}"
    return f"{text} A run takes {duration(min(seconds))}, so the runs alone take about {whole}."
