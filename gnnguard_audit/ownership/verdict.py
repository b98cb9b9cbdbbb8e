"""The one place where numbers become a verdict."""

from dataclasses import dataclass

from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.ownership import LineUpResult, OwnershipFinding, Test, Verdict
from gnnguard_audit.ownership import reasons
from gnnguard_audit.ownership.caveats import assumptions, not_checked
from gnnguard_audit.ownership.conditions import (
    answer_checks,
    column_checks,
    recipe_checks,
    secrecy_checks,
    sensitivity_checks,
)
from gnnguard_audit.ownership.judge import Numbers
from gnnguard_audit.ownership.record import FixedSettings, SuspectFacts


@dataclass(frozen=True)
class _Outcome:
    verdict: Verdict
    cause: str  # the code of the rule that gives it
    test: Test | None = None
    p_value: float | None = None


def decide(fixed: FixedSettings, facts: SuspectFacts, numbers: Numbers) -> OwnershipFinding:
    order = facts.columns.order if facts.columns else None
    columns, answers = column_checks(facts.columns), answer_checks(numbers)
    # With no better order to show, the columns are only one of the reasons why it may fail at the task.
    health = (*facts.health, *columns, *answers) if order else (*facts.health, *answers, *columns)
    recipe, secrecy = recipe_checks(numbers), secrecy_checks(fixed, numbers)
    sensitivity = sensitivity_checks(fixed, numbers)
    outcome = _strongest(fixed, facts, numbers)
    reason = reasons.for_cause(outcome.cause, fixed, numbers)
    if (facts.identical_weights or facts.like_weights) and outcome.verdict == "no-evidence":
        health = (Check("weights and answers agree", False, reasons.LIKE_WEIGHTS, "like-weights"), *health)
    # What takes each verdict away. A suspect's own faults never undo an accusation: they are a cheap
    # disguise. The weight test does not rest on the target being like its twins.
    blockers = [*health, *recipe, *sensitivity] if outcome.verdict == "no-evidence" else [*secrecy, *recipe]
    blockers = [check for check in blockers if (outcome.test, check.code) != ("weights", "typical")]
    if failed := [check for check in blockers if check.passed is False]:
        outcome = _Outcome("inconclusive", failed[0].code or "health", None, numbers.p_value)
        reason = failed[0].detail
    if order:
        reason = f"{reason} {reasons.reordered(order)}"
    if facts.identical_weights:
        reason = f"Its weights are identical to the target's. {reason}"
    return OwnershipFinding(
        suspect=facts.name,
        verdict=outcome.verdict,
        reason=reason,
        cause=outcome.cause,
        test=outcome.test,
        p_value=outcome.p_value,
        direction_shown=numbers.replayed,
        alpha=fixed.alpha,
        digest=facts.digest,
        output=numbers.output,
        calls=facts.calls,
        queries=facts.queries,
        answered=facts.answered,
        fresh_calls=facts.fresh_calls,
        identical_weights=facts.identical_weights,
        columns=facts.columns,
        performance=numbers.performance,
        weights=numbers.weights,
        lineup=numbers.lineup,
        univerifier=numbers.univerifier,
        bound=facts.bound,
        power=numbers.power,
        health=health,
        conditions=(*recipe, *secrecy, *sensitivity),
        assumptions=assumptions(fixed, numbers),
        not_checked=not_checked(fixed, facts, numbers),
    )


def _strongest(fixed: FixedSettings, facts: SuspectFacts, numbers: Numbers) -> _Outcome:
    """The first rule that applies."""
    weights, lineup, p_value = numbers.weights, numbers.lineup, numbers.p_value
    if weights and numbers.proved_by_weights:
        return _Outcome("derived", "unit-order", "weights", weights.p_value)
    first = _first_place(lineup, fixed) if lineup and lineup.rank == 1 and numbers.scores_finite else None
    if first in ("replay-ranked", "ranked-twice"):
        return _Outcome("derived", first, "line-up", p_value)
    if numbers.same_order:
        return _Outcome("suspected", "common-start", "weights")
    if first:
        return _Outcome("suspected", first, "line-up", p_value)
    # With twins, a line-up of matched weights has shown how near honest runs come.
    if facts.matched_weights and not (lineup and lineup.answers_rank):
        return _Outcome("suspected", "matched-units", "weights")
    if numbers.flagged:
        return _Outcome("suspected", "univerifier", "univerifier", p_value)
    return _Outcome("no-evidence", "cleared", "line-up" if lineup else "univerifier", p_value)


def _first_place(lineup: LineUpResult, fixed: FixedSettings) -> str:
    if len(lineup.twin_scores) + 1 < fixed.stages[-1]:
        return "budget"
    if (lineup.screened_rank or 1) > 1:
        return "screened"
    if lineup.hub_score is not None and lineup.target_score <= lineup.hub_score:
        return "hub"
    if lineup.ranked == "replay":
        return "replay-ranked"
    return "ranked-twice" if lineup.second_rank == 1 else "ranked-once"
