"""Asking a suspect in its own order of columns, where the audit may search for that."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.model import Suspect
from gnnguard_audit.core.query import Query
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.models.preprocess import Preprocessed
from gnnguard_audit.models.reordered import Reordered
from gnnguard_audit.ownership.columns.search import ColumnSearch
from gnnguard_audit.ownership.columns.yardstick import Yardstick
from gnnguard_audit.ownership.plan import Plan
from gnnguard_audit.ownership.record import SuspectAnswers
from gnnguard_audit.services.remote import Remote
from gnnguard_audit.surrogates.population import SPARE
from gnnguard_audit.tasks.probes import MAIN, TASK

SPARES, LEAST_ITEMS = 3, 30


class ColumnFinder:
    def __init__(self, plan: Plan, queries: Mapping[str, Query]) -> None:
        self.plan, self.probe = plan, MAIN if MAIN in queries else TASK
        self.query = queries[self.probe]

    def in_own_order(self, suspect: Suspect, ask: Callable[[Suspect], SuspectAnswers]) -> SuspectAnswers:
        """What `ask` hears of it: in the data's order, unless its answers show another."""
        heard, columns = ask(suspect), None
        model = suspect.model.model if isinstance(suspect.model, Preprocessed) else suspect.model
        limited = isinstance(model, Remote) or self.plan.settings.queries
        if limited or (answers := heard.answers.get(self.probe)) is None or not self._yardstick:
            return heard
        output = suspect.output or self._yardstick.head.output_of(answers)
        search = ColumnSearch(self._yardstick, suspect.model, output)
        with suppress(AuditError, ValueError):  # answers that cannot be read are reported as that
            columns = search.run(answers)
        calls, rows = heard.facts.calls + search.calls, heard.facts.queries + search.rows
        if columns and columns.order:
            heard = ask(replace(suspect, model=Reordered(suspect.model, columns.order)))
            calls, rows = calls + heard.facts.calls, rows + heard.facts.queries
        return replace(heard, facts=replace(heard.facts, columns=columns, calls=calls, queries=rows))

    @cached_property
    def _yardstick(self) -> Yardstick | None:
        case, query, x = self.plan.case, self.query, self.query.tensors().get("x")
        if x is None or x.dim() != 2 or x.shape[1] < 2 or len(query.items) < LEAST_ITEMS:
            return None
        jobs = [model.job for model in self.plan.background if model.kind == SPARE][:SPARES]
        with suppress(AuditError):
            runs = zip(jobs, case.pool.results(jobs, "Spare twins"), strict=True)
            spares = [Checkpoint(job.blueprint, weights).load(case.dataset) for job, weights in runs]
            return Yardstick(spares, case.dataset, query, case.seed)
        return None
