"""Putting the queries to a suspect. Every query is fixed before the first answer is seen."""

from collections.abc import Mapping

from torch import Generator, Tensor

from gnnguard_audit.findings.common import Check
from gnnguard_audit.models.boundary import Suspect
from gnnguard_audit.models.health import ask_all, health_queries, judge_health
from gnnguard_audit.ownership.record import Interview, Statement
from gnnguard_audit.query import Query


def interview(suspect: Suspect, queries: Mapping[str, Query], health_items: int, rng: Generator) -> Interview:
    """The health probes repeat the first `health_items` of the first query."""
    first, opening = next(iter(queries.items()))
    base = opening.asking(opening.items[:health_items])
    checks = health_queries(base, rng) if health_items else {}
    asked = {**queries, **checks}
    # All are attempted whatever the others gave: a service that is asked offline collects them this way.
    replies = ask_all(suspect.model, asked)
    answers = {name: reply for name in queries if isinstance(reply := replies[name], Tensor)}
    health = [Check("model file", False, defect) for defect in suspect.defects]
    if first not in answers:
        health.append(Check("answers", False, str(replies[first])))
    elif checks:
        health += judge_health(
            base, answers[first][:health_items], checks, {name: replies[name] for name in checks}
        )
    statement = Statement(
        name=suspect.name,
        digest=suspect.digest,
        output=suspect.output,
        calls=len(asked),
        queries=sum(len(query.items) for query in asked.values()),
        failures=tuple((name, str(replies[name])) for name in queries if name not in answers),
        health=tuple(health),
    )
    return Interview(statement, answers)
