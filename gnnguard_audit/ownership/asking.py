"""Sending the queries to a suspect. Every query is fixed before the first answer is seen."""

from collections.abc import Mapping
from dataclasses import replace

from torch import Generator, Tensor

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.model import Model, Replies, Suspect
from gnnguard_audit.core.query import Query
from gnnguard_audit.findings.common import Check
from gnnguard_audit.models.health import ask_all, health_queries, judge_health
from gnnguard_audit.models.preprocess import Preprocessed, preprocess
from gnnguard_audit.ownership.record import FINGERPRINT, SuspectAnswers, SuspectFacts
from gnnguard_audit.services.remote import Remote
from gnnguard_audit.tasks.probes import MAIN


def ask_suspect(
    suspect: Suspect,
    queries: Mapping[str, Query],
    health_items: int,
    rng: Generator,
    budget: int | None = None,
) -> SuspectAnswers:
    """The health probes repeat the first `health_items` of the first query.

    The items fit the `budget`, but a service may be unable to answer for fewer than all nodes.
    """
    first, opening = next(iter(queries.items()))
    base = opening.asking(opening.items[:health_items])
    checks = health_queries(base, rng) if health_items else {}
    heard = _replies(suspect.model, {**queries, **checks}, budget)
    replies = heard.answers
    answers = {name: reply for name in queries if isinstance(reply := replies[name], Tensor)}
    health = [Check("model file", False, defect) for defect in suspect.defects]
    if first not in answers:
        health.append(Check("answers", False, str(replies[first])))
    elif checks and checks.keys() <= replies.keys():
        health += judge_health(
            base, answers[first][:health_items], checks, {name: replies[name] for name in checks}
        )
    facts = SuspectFacts(
        name=suspect.name,
        digest=suspect.digest,
        output=suspect.output,
        calls=heard.calls,
        queries=heard.rows,
        answered=heard.answered,
        fresh_calls=heard.fresh_calls,
        failures=tuple((name, str(replies[name])) for name in queries if name not in answers),
        health=tuple(health),
    )
    return SuspectAnswers(facts, answers)


def _replies(model: Model, queries: Mapping[str, Query], budget: int | None) -> Replies:
    service = model.model if isinstance(model, Preprocessed) else model
    if not isinstance(service, Remote):
        return Replies(ask_all(model, queries), len(queries), sum(len(q.items) for q in queries.values()))
    # A service gets all the queries at once, to hold them against its budget and its kept answers.
    sent, failed = {}, {}
    for name, query in queries.items():
        try:
            sent[name] = preprocess(query, model.code) if isinstance(model, Preprocessed) else query
        except AuditError as error:
            failed[name] = error
    replies = service.consult(sent, budget, telling=(MAIN, FINGERPRINT))
    return replace(replies, answers={**replies.answers, **failed})
