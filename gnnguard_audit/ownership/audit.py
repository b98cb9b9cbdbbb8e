"""One target's ownership audit: any number of suspects against one set of reference models."""

from dataclasses import replace
from functools import cached_property

from gnnguard_audit.case import Case
from gnnguard_audit.findings.ownership import OwnershipFinding
from gnnguard_audit.hashing import generator
from gnnguard_audit.models.boundary import Suspect, Tensors
from gnnguard_audit.models.health import allowing_for
from gnnguard_audit.ownership.bounds import bound_for
from gnnguard_audit.ownership.budget import HEALTH
from gnnguard_audit.ownership.interview import interview
from gnnguard_audit.ownership.judge import Judge
from gnnguard_audit.ownership.record import Interview
from gnnguard_audit.ownership.references import References
from gnnguard_audit.ownership.verdict import decide
from gnnguard_audit.ownership.weights import like_weights, same_weights
from gnnguard_audit.pool.workers import reproducible
from gnnguard_audit.query import Query
from gnnguard_audit.settings.ownership import OwnershipSettings


class OwnershipAudit:
    def __init__(self, case: Case, settings: OwnershipSettings) -> None:
        self.case, self.references = case, References(case, settings)
        self.interviews: dict[str, Interview] = {}

    def judge(self, suspect: Suspect) -> OwnershipFinding:
        """A suspect's own failure is an `inconclusive` finding. AuditError is for the target's side."""
        with reproducible():
            judge, sent = self._judge, self.references("sent")
            heard = interview(
                suspect,
                self._queries,
                len(sent.get(HEALTH, ())),
                generator("health", self.case.seed),
                self.references.settings.queries,
            )
            given, statement = self.case.target.given, heard.statement
            if given:
                rng, graph = generator("health", self.case.seed), self.case.dataset.graph
                health = allowing_for(self.case.target.model, graph, statement.health, rng)
                statement = replace(statement, health=health)
            if given and suspect.weights:
                statement = replace(
                    statement,
                    identical_weights=same_weights(suspect.weights, given.weights),
                    like_weights=like_weights(suspect.weights, given.weights, self._twin),
                    bound=bound_for(given, suspect.weights, self.case.dataset),
                )
            self.interviews[suspect.name] = heard = replace(heard, statement=statement)
            return decide(judge.terms, statement, judge.numbers(heard))

    @cached_property
    def _judge(self) -> Judge:
        self.references.prepare()
        return Judge(self.references.terms, self.references)

    @cached_property
    def _twin(self) -> Tensors | None:
        plan = self.references.plan
        return self.case.pool.results(plan.twins(1, 2))[0] if plan.recipe else None

    @cached_property
    def _queries(self) -> dict[str, Query]:
        sent = self.references("sent")
        return {
            name: q.asking(q.items[sent[name]]) for name, q in self.references.queries.items() if name in sent
        }
