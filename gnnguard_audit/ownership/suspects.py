"""One target's ownership audit: any number of suspects against one set of reference models."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from gnnguard_audit.case.case import Case
from gnnguard_audit.core.hashing import digest, generator
from gnnguard_audit.core.model import Suspect, Tensors, UnusableFile
from gnnguard_audit.core.query import Query
from gnnguard_audit.findings.ownership import OwnershipFinding
from gnnguard_audit.models.health import allowing_for
from gnnguard_audit.models.reordered import with_columns_restored
from gnnguard_audit.ownership.asking import ask_suspect
from gnnguard_audit.ownership.budget import HEALTH
from gnnguard_audit.ownership.columns.finder import ColumnFinder
from gnnguard_audit.ownership.judge import Judge
from gnnguard_audit.ownership.record import ORDER, Recorded, SuspectAnswers
from gnnguard_audit.ownership.references import ReferenceAnswers
from gnnguard_audit.ownership.verdict import decide
from gnnguard_audit.ownership.weights.bounds import bound_for
from gnnguard_audit.ownership.weights.likeness import like_weights, same_weights
from gnnguard_audit.ownership.weights.order import p_value
from gnnguard_audit.pool.workers import reproducible
from gnnguard_audit.settings.ownership import OwnershipSettings
from gnnguard_audit.tasks.probes import RANKED


class OwnershipAudit:
    """A suspect's own failure is an `inconclusive` finding. AuditError is for the target's side."""

    def __init__(self, case: Case, settings: OwnershipSettings, screened: int = 0) -> None:
        """`screened` is the number of suspects that `screen` will be given, if it is used."""
        self.case, self.references = case, ReferenceAnswers(case, settings, screened)
        self.answers_by_suspect: dict[str, SuspectAnswers] = {}

    def judge(self, suspect: Suspect) -> OwnershipFinding:
        with reproducible():
            self.references.suspect_weights.clear()
            heard = self._hear(suspect)
            return heard if isinstance(heard, OwnershipFinding) else _finding(self._judge, heard)

    def screen(self, suspects: Iterable[Suspect]) -> list[OwnershipFinding]:
        """All are asked before any is judged, so that `alpha` holds for them together."""
        with reproducible():
            heard = [self._hear(suspect) for suspect in suspects]
            answered = [each for each in heard if isinstance(each, SuspectAnswers)]
            judge = Judge(self.references.fixed, self.references, answered)
            return [each if isinstance(each, OwnershipFinding) else _finding(judge, each) for each in heard]

    def _hear(self, suspect: Suspect) -> SuspectAnswers | OwnershipFinding:
        """A finding, for a suspect that there is nothing to record of."""
        if isinstance(suspect.model, UnusableFile) and not self._worth_an_audit(suspect.weights):
            return OwnershipFinding(suspect=suspect.name, verdict="inconclusive", reason=str(suspect.model))
        _, sent = self._judge, self.references(Recorded.SENT)
        ranks = suspect.output == "top_k"
        queries = {name: query for name, query in self._queries.items() if (name == RANKED) == ranks}
        if not queries:
            reason = (
                "A top-k list is judged by the line-up alone, which needs a recipe and real `probe_data`."
            )
            return OwnershipFinding(suspect=suspect.name, verdict="inconclusive", reason=reason)
        repeated = len(sent[RANKED]) // 10 if ranks else len(sent.get(HEALTH, ()))

        def ask(asked: Suspect) -> SuspectAnswers:
            rng = generator("health", self.case.seed)
            return ask_suspect(asked, queries, repeated, rng, self.references.settings.queries)

        heard = self._columns.in_own_order(suspect, ask)
        if self.case.target.existing:
            rng, graph = generator("health", self.case.seed), self.case.dataset.sample
            health = allowing_for(self.case.target.model, graph, heard.facts.health, rng)
            heard = replace(heard, facts=replace(heard.facts, health=health))
        if suspect.weights:
            heard = self.with_weights(heard, suspect.weights)
        self.answers_by_suspect[suspect.name] = heard
        return heard

    def with_weights(self, heard: SuspectAnswers, weights: Tensors) -> SuspectAnswers:
        target, existing = self.references.weights, self.case.target.existing
        heard = replace(heard, facts=replace(heard.facts, has_weights=True))
        if not target.weights:
            return heard
        identical, columns = same_weights(weights, target.weights), heard.facts.columns
        if columns and columns.order:
            weights = with_columns_restored(weights, columns.order)
        tables = {f"{ORDER} {layer:03}": table for layer, table in enumerate(target.tables(weights))}
        key = digest(weights) if target.layers else None
        self.references.suspect_weights |= {key: weights} if key else {}
        facts = replace(
            heard.facts,
            identical_weights=identical,
            like_weights=like_weights(weights, target.weights, self._twin),
            matched_weights=target.matches(weights) and not (self._twin and target.matches(self._twin)),
            weights=key,
            start=target.start,
            bound=bound_for(existing, weights, self.case.dataset) if existing and not columns else None,
        )
        return SuspectAnswers(facts, heard.answers | tables)

    def _worth_an_audit(self, weights: Tensors | None) -> bool:
        """A file that cannot be run may still hold the target's weights, as under other names."""
        if not weights or not (target := self.references.weights).weights:
            return False
        ordered = p_value(target.tables(weights)) <= self.references.settings.alpha
        return ordered or target.matches(weights) or same_weights(weights, target.weights)

    @cached_property
    def _judge(self) -> Judge:
        self.references.prepare()
        return Judge(self.references.fixed, self.references)

    @cached_property
    def _columns(self) -> ColumnFinder:
        return ColumnFinder(self.references.plan, self._queries)

    @cached_property
    def _twin(self) -> Tensors | None:
        plan = self.references.plan
        return self.case.pool.results(plan.twins(1, 2))[0] if plan.recipe else None

    @cached_property
    def _queries(self) -> dict[str, Query]:
        sent = self.references(Recorded.SENT)
        return {
            name: q.asking(q.items[sent[name]]) for name, q in self.references.queries.items() if name in sent
        }


def _finding(judge: Judge, heard: SuspectAnswers) -> OwnershipFinding:
    return decide(judge.fixed, heard.facts, judge.numbers(heard))
