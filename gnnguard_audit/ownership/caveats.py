"""What a finding rests on, and what it leaves open.

The first sentence of each item stands alone on a report's first page, so it uses no technical term.
"""

from gnnguard_audit.ownership.judge import SECRET_STARTS, Numbers
from gnnguard_audit.ownership.record import FINGERPRINT, FixedSettings, SuspectFacts

NO_UNIVERIFIER = "The Univerifier, a detector that can only raise suspicion, was not run."


def assumptions(fixed: FixedSettings, numbers: Numbers) -> tuple[str, ...]:
    weights = numbers.weights if numbers.weights and numbers.weights.start in SECRET_STARTS else None
    items = _of_timing(fixed, tested=fixed.has_recipe or weights is not None)
    if not (fixed.has_recipe or weights):
        return tuple(items)
    if fixed.has_seed:
        items.append(
            "The owner's seed, the random number that began the target's training, "
            "was unknown to the suspect's maker. It stood in no code or log that they could read."
        )
    else:
        items.append(
            "The random numbers that the target's training began from were unknown to the suspect's maker."
            " They came from no seed or public checkpoint that the maker could have had. "
            "No seed was declared. The audit searched for the commonest ones and"
            " for those that the recipe names, which is not every seed that could be guessed. It cannot"
            " find one whose weights were drawn on a GPU, or by another framework."
        )
    if weights and not numbers.replayed:
        if weights.start == "declared":
            items.append(
                "The owner trained the target from scratch, as declared. It began from fresh random weights."
            )
        items.append(
            "The target was not trained to imitate another model's inner workings. The weight test needs a"
            " training that treats a layer's hidden units alike, which copying another model's would not."
        )
    if fixed.has_recipe and not numbers.replayed:
        items.append(
            "The owner's account of how the target was trained is right, or nearly so. No"
            " replay confirms the recipe. That `derived` withstands such slips has been measured, "
            "and is not proved."
        )
    return tuple(items)


def _of_timing(fixed: FixedSettings, tested: bool) -> list[str]:
    """That nothing was chosen with the suspect in view."""
    runs = (
        "the result of a single training run"
        if fixed.selected_from == 1
        else f"the best of at most {fixed.selected_from} training runs"
    )
    if fixed.registered and fixed.registered.dated:
        return [
            f"The suspect was not known to the owner before {fixed.registered.dated}, when the target was"
            " put on record. A time-stamping authority then dated the record that fixes the target, the seeds"
            " and the settings. It is the owner's only such record.",
            *[f"The target is {runs}."] * (fixed.has_recipe and not fixed.registered.trained),
        ]
    items = [
        "The auditor did not try several set-ups and keep the one that suited. The audit's seed and settings"
        " were fixed before any answer of the suspect was seen."
    ]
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
            "An imitation cannot be proved without the code that trained the target, so there were no twins."
            " With the target's weights and its recipe (`build` and `train`, or `architecture`"
            " and `training`), the audit could reach `derived` for a student or a service too."
        )
    elif numbers.lineup and (twins := len(numbers.lineup.twin_scores)) + 1 < fixed.stages[-1]:
        why = "more were unlikely to change the result"
        if numbers.proved_by_weights:
            why = "the weights had settled the question"
        elif twins == fixed.most_twins:
            why = "the `budget` allows no more"
        items.append(
            f"The comparison stopped at {twins} of {fixed.stages[-1] - 1} twins, since {why}. "
            "The power of the"
            " whole line-up is estimated from the twins at hand."
        )
    if facts.has_weights and numbers.weights is None:
        items.append(
            "The suspect's weights were read, but are not of a form that can be compared with the target's."
            " Either it has no usable matrix of the target's shapes, or no layer of the target was found to"
            " begin in a random order of its own. One that `build` loads or seeds does not."
        )
    if numbers.accuses and not numbers.replayed and not (fixed.registered and fixed.registered.dated):
        items.append(
            "Which of the two models came first was not checked. Resemblance does not show it. "
            "A replay of the recipe from"
            " `target.seed` that gives the target would, and so would a dated record."
        )
    failures = dict(facts.failures)
    if fixed.has_fingerprint and numbers.univerifier is None and FINGERPRINT not in failures:
        items.append(
            f"{NO_UNIVERIFIER} It needs class or score answers on the whole fingerprint, within the budget."
        )
    if numbers.competence is not None:
        items += [
            f"The suspect did not answer one set of questions, the {name} probe. {cause}"
            for name, cause in failures.items()
        ]
        if not facts.health:
            items.append(
                "Whether the suspect answers consistently was not checked. "
                "The budget of queries does not cover the health probes."
            )
    return tuple(items)
