"""The one place where numbers become a verdict, and the words that go with it."""

from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.ownership import OwnershipFinding, Verdict
from gnnguard_audit.ownership.caveats import assumptions, not_checked
from gnnguard_audit.ownership.conditions import (
    answer_checks,
    origin_checks,
    recipe_checks,
    sensitivity_checks,
)
from gnnguard_audit.ownership.judge import Numbers
from gnnguard_audit.ownership.record import Statement, Terms


def decide(terms: Terms, statement: Statement, numbers: Numbers) -> OwnershipFinding:
    health = (*statement.health, *answer_checks(numbers))
    recipe, origin = recipe_checks(numbers), origin_checks(numbers)
    sensitivity = sensitivity_checks(terms, numbers)
    verdict, reason = _verdict(terms, numbers)
    if (statement.identical_weights or statement.like_weights) and verdict == "no-evidence":
        detail = (
            "Its answers do not point to the target, but its weights are very like the target's: one was made"
            " from the other, or both from one start. Check `preprocess` and `output` in the spec."
        )
        health = (Check("weights and answers agree", False, detail), *health)
    # What takes each verdict away. A suspect's own faults never undo an accusation: they are a cheap
    # disguise.
    blockers = (*health, *recipe, *sensitivity) if verdict == "no-evidence" else (*recipe, *origin)
    if failed := [check for check in blockers if check.passed is False]:
        verdict, reason = "inconclusive", failed[0].detail
    if statement.identical_weights:
        reason = f"{reason} Its weights are identical to the target's."
    return OwnershipFinding(
        suspect=statement.name,
        verdict=verdict,
        reason=reason,
        p_value=numbers.p_value,
        alpha=terms.alpha,
        digest=statement.digest,
        output=numbers.output,
        calls=statement.calls,
        queries=statement.queries,
        answered=statement.answered,
        fresh_calls=statement.fresh_calls,
        identical_weights=statement.identical_weights,
        performance=numbers.performance,
        lineup=numbers.lineup,
        univerifier=numbers.univerifier,
        bound=statement.bound,
        power=numbers.power,
        health=health,
        conditions=(*recipe, *origin, *sensitivity),
        assumptions=assumptions(terms),
        not_checked=not_checked(terms, statement, numbers),
    )


def _verdict(terms: Terms, numbers: Numbers) -> tuple[Verdict, str]:
    lineup, flagged = numbers.lineup, numbers.univerifier is not None and numbers.univerifier.flagged
    standing = "Without the target's weights and recipe there is no line-up."
    if lineup and numbers.p_value is not None:
        twins = len(lineup.twin_scores)
        if numbers.p_value <= terms.alpha and numbers.scores_finite:
            return "derived", (
                f"It resembles the target more than it does any of {twins} twins, trained in the same way"
                " from other seeds. An independent model does so by chance at most"
                f" {100 * numbers.p_value:.2g}% of"
                " the time."
            )
        standing = (
            f"The target ranks {lineup.rank} of {twins + 1} in resemblance to it (p = {numbers.p_value:.3g})."
        )
    if flagged:
        return "suspected", (
            "The Univerifier scores it above every independent model that set its threshold. That carries"
            f" no guarantee for other kinds of model. {standing}"
        )
    if lineup is None:
        return "no-evidence", f"The Univerifier does not flag it. {standing}"
    return "no-evidence", standing + (" The Univerifier does not flag it." if numbers.univerifier else "")
