"""What a finding rests on, and what it leaves open."""

from gnnguard_audit.ownership.judge import SECRET_STARTS, Numbers
from gnnguard_audit.ownership.record import FINGERPRINT, FixedSettings, SuspectFacts


def assumptions(fixed: FixedSettings, numbers: Numbers) -> tuple[str, ...]:
    weights = numbers.weights if numbers.weights and numbers.weights.start in SECRET_STARTS else None
    items = _of_timing(fixed, tested=fixed.has_recipe or weights is not None)
    if not (fixed.has_recipe or weights):
        return tuple(items)
    if fixed.has_seed:
        items.append(
            "The owner's seed was secret: it stood in no code or log that the suspect's maker could read."
        )
    else:
        items.append(
            "The target's start was secret: it came from no seed or public checkpoint that the suspect's"
            " maker could have had. No seed was declared. The audit searched for the commonest ones and"
            " for those that the recipe names, which is not every seed that could be guessed. It cannot"
            " find one whose weights were drawn on a GPU, or by another framework."
        )
    if weights and not numbers.replayed:
        declared = "The target began from fresh random weights, as the owner declares. " * (
            weights.start == "declared"
        )
        items.append(
            f"{declared}For the weight test, its training treated a layer's units alike. Training them to"
            " copy another model's hidden units would not."
        )
    if fixed.has_recipe and not numbers.replayed:
        items.append(
            "For the line-up, the declared recipe is the real one, or differs from it only slightly. No"
            " replay confirms it. That `derived` withstands such slips has been measured, and is not proved."
        )
    return tuple(items)


def _of_timing(fixed: FixedSettings, tested: bool) -> list[str]:
    """That nothing was chosen with the suspect in view."""
    runs = (
        "one unselected run"
        if fixed.selected_from == 1
        else f"the best of at most {fixed.selected_from} runs"
    )
    if fixed.registered and fixed.registered.dated:
        return [
            f"The suspect was not known to the owner before {fixed.registered.dated}, when a time-stamping"
            " authority dated the record that fixes the target, the seeds and the settings. It is the"
            " owner's only such record.",
            *[f"The target is {runs} of the recipe."] * (fixed.has_recipe and not fixed.registered.trained),
        ]
    items = ["The audit's seed and settings were fixed before any answer of the suspect was seen."]
    if tested:
        shown = (
            "The record has no authority's date, so it does not show this"
            if fixed.registered
            else "No test shows this"
        )
        items.append(
            f"The target is {runs}, and was not picked from many for its likeness to the suspect. {shown}; a"
            " dated record from before the suspect appeared does, such as `gnnguard register --tsa` makes."
        )
    return items


def not_checked(fixed: FixedSettings, facts: SuspectFacts, numbers: Numbers) -> tuple[str, ...]:
    items = list(fixed.omissions)
    if not fixed.has_recipe:
        items.append(
            "The line-up. With the target's weights and its recipe (`build` and `train`, or `architecture`"
            " and `training`), the audit could reach `derived` for a student or a service too."
        )
    elif numbers.lineup and (twins := len(numbers.lineup.twin_scores)) + 1 < fixed.stages[-1]:
        why = "they are trained only while the target may still come first"
        if numbers.proved_by_weights:
            why = "the weight test has decided"
        elif twins == fixed.most_twins:
            why = "the `budget` allows no more"
        items.append(
            f"The line-up has {twins} of its {fixed.stages[-1] - 1} twins, since {why}. "
            "The power of the whole"
            " line-up is estimated from the twins at hand."
        )
    if facts.has_weights and numbers.weights is None:
        items.append(
            "The weight test: no layer could be compared. Either the suspect has no usable matrix of the"
            " target's shapes, or no layer of the target was found to begin in a random order of its own. One"
            " that `build` loads or seeds does not."
        )
    if numbers.accuses and not numbers.replayed and not (fixed.registered and fixed.registered.dated):
        items.append(
            "Direction: resemblance does not show which model came from which. A replay of the recipe from"
            " `target.seed` that gives the target would, and so would a dated record."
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
