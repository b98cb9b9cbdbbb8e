"""One target's ownership audit: any number of suspects against one set of reference models."""

from dataclasses import replace
from functools import cached_property

from gnnguard_audit.case.case import Case
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.model import Suspect, Tensors
from gnnguard_audit.core.query import Query
from gnnguard_audit.findings.ownership import OwnershipFinding
from gnnguard_audit.models.health import allowing_for
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.ownership.asking import ask_suspect
from gnnguard_audit.ownership.budget import HEALTH
from gnnguard_audit.ownership.judge import Judge
from gnnguard_audit.ownership.lineup.members import SKETCH, suspect_sketch
from gnnguard_audit.ownership.record import Recorded, SuspectAnswers
from gnnguard_audit.ownership.references import ReferenceAnswers
from gnnguard_audit.ownership.verdict import decide
from gnnguard_audit.ownership.weights.bounds import bound_for
from gnnguard_audit.ownership.weights.likeness import like_weights, same_weights
from gnnguard_audit.pool.workers import reproducible
from gnnguard_audit.settings.ownership import OwnershipSettings
from gnnguard_audit.tasks.probes import RANKED


class OwnershipAudit:
    def __init__(self, case: Case, settings: OwnershipSettings) -> None:
        self.case, self.references = case, ReferenceAnswers(case, settings)
        self.answers_by_suspect: dict[str, SuspectAnswers] = {}

    def judge(self, suspect: Suspect) -> OwnershipFinding:
        """A suspect's own failure is an `inconclusive` finding. AuditError is for the target's side."""
        with reproducible():
            judge, sent = self._judge, self.references(Recorded.SENT)
            ranks = suspect.output == "top_k"
            queries = {name: query for name, query in self._queries.items() if (name == RANKED) == ranks}
            if not queries:
                reason = (
                    "A top-k list is judged by the line-up alone, which needs a recipe and real `probe_data`."
                )
                return OwnershipFinding(suspect=suspect.name, verdict="inconclusive", reason=reason)
            asked = ask_suspect(
                suspect,
                queries,
                len(sent[RANKED]) // 10 if ranks else len(sent.get(HEALTH, ())),
                generator("health", self.case.seed),
                self.references.settings.queries,
            )
            existing, facts = self.case.target.existing, asked.facts
            if existing:
                rng, graph = generator("health", self.case.seed), self.case.dataset.sample
                health = allowing_for(self.case.target.model, graph, facts.health, rng)
                facts = replace(facts, health=health)
            if existing and suspect.weights:
                facts = replace(
                    facts,
                    identical_weights=same_weights(suspect.weights, existing.weights),
                    like_weights=like_weights(suspect.weights, existing.weights, self._twin),
                    bound=bound_for(existing, suspect.weights, self.case.dataset),
                )
                model = self.case.target.model
                if (
                    judge.ranked == "replay"
                    and isinstance(model, ModuleModel)
                    and (sketch := suspect_sketch(suspect.weights, model.module)) is not None
                ):
                    asked = replace(asked, answers=asked.answers | {SKETCH: sketch})
            self.answers_by_suspect[suspect.name] = asked = replace(asked, facts=facts)
            return decide(judge.fixed, facts, judge.numbers(asked))

    @cached_property
    def _judge(self) -> Judge:
        self.references.prepare()
        return Judge(self.references.fixed, self.references)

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
