"""What a finding rests on, and what it leaves open."""

from gnnguard_audit.ownership.judge import Numbers
from gnnguard_audit.ownership.lineup.ranks import stages
from gnnguard_audit.ownership.record import FINGERPRINT, FixedSettings, SuspectFacts


def assumptions(fixed: FixedSettings, numbers: Numbers) -> tuple[str, ...]:
    items = ["The audit's seed and settings were fixed before any answer of the suspect was seen."]
    if not fixed.has_recipe:
        return tuple(items)
    runs = (
        "one unselected run"
        if fixed.selected_from == 1
        else f"the best of at most {fixed.selected_from} runs"
    )
    items.append(
        f"The target is {runs} of the recipe, and was not picked from many for its likeness to the suspect."
        " No test shows this; a dated record of the target's hash from before the suspect appeared does."
    )
    if fixed.has_seed:
        items.append(
            "The owner's seed was secret: it stood in no code or log that the suspect's maker could read."
        )
    else:
        items.append(
            "The target's start was secret: it came from no seed or public checkpoint that the suspect's"
            " maker could have had. No seed was declared. The audit searched for the commonest ones and"
            " for those that the recipe names, which is not every seed that could be guessed."
        )
    if not (numbers.replay and numbers.replay.same_run):
        items.append(
            "The declared recipe is the real one, or differs from it only slightly. No replay confirms it."
            " That `derived` withstands such slips has been measured, and is not proved."
        )
    return tuple(items)


def not_checked(fixed: FixedSettings, facts: SuspectFacts, numbers: Numbers) -> tuple[str, ...]:
    items = list(fixed.omissions)
    if not fixed.has_recipe:
        items.append(
            "The line-up. With the target's weights and its recipe (`build` and `train`, or `architecture`"
            " and `training`), the audit could reach `derived`, which has a guaranteed false-accusation"
            " rate."
        )
    elif (
        numbers.lineup and len(numbers.lineup.twin_scores) + 1 < stages(fixed.alpha, fixed.selected_from)[-1]
    ):
        items.append(
            "Later stages of twins: they are trained only while the target ranks first. The power against"
            " them is estimated from the twins at hand."
        )
    if numbers.accuses(fixed.alpha) and not (numbers.replay and numbers.replay.same_run):
        items.append(
            "Direction: resemblance does not show which model came from which. A replay of the recipe from"
            " `target.seed` that gives the target would."
        )
    failures = dict(facts.failures)
    if fixed.has_fingerprint and numbers.univerifier is None and FINGERPRINT not in failures:
        items.append(
            "The Univerifier: it needs class or score answers on the whole fingerprint, within the budget."
        )
    if numbers.competence is not None:
        items += [f"The {name} probe, which it did not answer. {cause}" for name, cause in failures.items()]
        if not facts.health:
            items.append("The health probes: the budget of queries does not cover them.")
    return tuple(items)
