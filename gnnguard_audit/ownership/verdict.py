"""The one place where numbers become a verdict, and the words that go with it."""

from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.ownership import LineUpResult, OwnershipFinding, Verdict
from gnnguard_audit.ownership.caveats import assumptions, not_checked
from gnnguard_audit.ownership.conditions import (
    answer_checks,
    recipe_checks,
    secrecy_checks,
    sensitivity_checks,
)
from gnnguard_audit.ownership.judge import Numbers
from gnnguard_audit.ownership.record import FixedSettings, SuspectFacts


def decide(fixed: FixedSettings, facts: SuspectFacts, numbers: Numbers) -> OwnershipFinding:
    health = (*facts.health, *answer_checks(numbers))
    recipe, secrecy = recipe_checks(numbers), secrecy_checks(fixed, numbers)
    sensitivity = sensitivity_checks(fixed, numbers)
    verdict, cause, reason = _verdict(fixed, numbers)
    if (facts.identical_weights or facts.like_weights) and verdict == "no-evidence":
        detail = (
            "Its answers do not point to the target, but its weights are very like the target's: one was made"
            " from the other, or both from one start. Check `preprocess` and `output` in the spec."
        )
        health = (Check("weights and answers agree", False, detail, "like-weights"), *health)
    # What takes each verdict away. A suspect's own faults never undo an accusation: they are a cheap
    # disguise.
    blockers = (*health, *recipe, *sensitivity) if verdict == "no-evidence" else (*secrecy, *recipe)
    if failed := [check for check in blockers if check.passed is False]:
        verdict, cause, reason = "inconclusive", failed[0].code or "health", failed[0].detail
    if facts.identical_weights:
        reason = f"Its weights are identical to the target's. {reason}"
    return OwnershipFinding(
        suspect=facts.name,
        verdict=verdict,
        reason=reason,
        cause=cause,
        p_value=numbers.p_value,
        alpha=fixed.alpha,
        digest=facts.digest,
        output=numbers.output,
        calls=facts.calls,
        queries=facts.queries,
        answered=facts.answered,
        fresh_calls=facts.fresh_calls,
        identical_weights=facts.identical_weights,
        performance=numbers.performance,
        lineup=numbers.lineup,
        univerifier=numbers.univerifier,
        bound=facts.bound,
        power=numbers.power,
        health=health,
        conditions=(*recipe, *secrecy, *sensitivity),
        assumptions=assumptions(fixed, numbers),
        not_checked=not_checked(fixed, facts, numbers),
    )


def _verdict(fixed: FixedSettings, numbers: Numbers) -> tuple[Verdict, str, str]:
    """With the code of the rule that gives it, and the reason."""
    lineup, flagged = numbers.lineup, numbers.univerifier is not None and numbers.univerifier.flagged
    standing = "Without the target's weights and recipe there is no line-up."
    if lineup and numbers.p_value is not None:
        if numbers.p_value <= fixed.alpha and numbers.scores_finite:
            return _first_place(lineup, numbers.p_value)
        members = len(lineup.twin_scores) + 1
        standing = (
            f"The target ranks {lineup.rank} of {members} in resemblance to it (p = {numbers.p_value:.3g})."
        )
    if flagged:
        reason = (
            "The Univerifier scores it above every independent model that set its threshold. That carries"
            f" no guarantee for other kinds of model. {standing}"
        )
        return "suspected", "univerifier", reason
    if lineup is None:
        return "no-evidence", "cleared", f"The Univerifier does not flag it. {standing}"
    return (
        "no-evidence",
        "cleared",
        standing + " The Univerifier does not flag it." * bool(numbers.univerifier),
    )


def _first_place(lineup: LineUpResult, p_value: float) -> tuple[Verdict, str, str]:
    twins = (
        f"more than it does any of {len(lineup.twin_scores)} twins, trained in the same way from other seeds"
    )
    chance = f"at most {100 * p_value:.2g}% of the time"
    if lineup.ranked == "replay":
        reason = (
            f"The owner's secret seed remakes the target, and the suspect resembles that run {twins}. An"
            f" independent model does so by chance {chance}."
        )
        return "derived", "replay-ranked", reason
    if lineup.second_rank == 1:
        reason = (
            f"It resembles the target {twins}, and by more than a slip in the declared recipe would explain."
            f" If the recipe is exact, an independent model does so by chance {chance}. One of the two models"
            " came from the other, and which came first is not shown."
        )
        return "derived", "ranked-twice", reason
    reason = (
        f"It resembles the target {twins}, but so narrowly that a slip in the declared recipe could explain"
        " it. A `seed` under [target] that replays the target would settle that."
    )
    return "suspected", "ranked-once", reason
