"""The one place where numbers become a verdict, and the words that go with it."""

from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.ownership import OwnershipFinding, Verdict
from gnnguard_audit.ownership.judge import Numbers
from gnnguard_audit.ownership.lineup import stages
from gnnguard_audit.ownership.record import FINGERPRINT, Statement, Terms

# An audit that catches a smaller share of its own thefts than this has no power to speak of.
LEAST_POWER = 0.2
# A replay this like the target is the same run, up to the rounding of another machine.
SAME_RUN = 0.8


def decide(terms: Terms, statement: Statement, numbers: Numbers) -> OwnershipFinding:
    health = (*statement.health, *_answer_checks(numbers))
    recipe, origin, sensitivity = (
        _recipe_checks(numbers),
        _origin_checks(terms, numbers),
        _sensitivity_checks(terms, numbers),
    )
    verdict, reason = _verdict(terms, numbers)
    if statement.identical_weights and verdict == "no-evidence":
        detail = "Its answers do not point to the target. Check `preprocess` and `output` in the spec."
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
        identical_weights=statement.identical_weights,
        performance=numbers.performance,
        lineup=numbers.lineup,
        univerifier=numbers.univerifier,
        bound=statement.bound,
        power=numbers.power,
        health=health,
        conditions=(*recipe, *origin, *sensitivity),
        assumptions=_assumptions(terms),
        not_checked=_not_checked(terms, statement, numbers),
    )


def _verdict(terms: Terms, numbers: Numbers) -> tuple[Verdict, str]:
    lineup, flagged = numbers.lineup, numbers.univerifier is not None and numbers.univerifier.flagged
    standing = "Without a recipe there is no line-up."
    if lineup and numbers.p_value is not None:
        twins = len(lineup.twin_scores)
        if numbers.p_value <= terms.alpha and numbers.scores_finite:
            return "derived", (
                f"It resembles the target more than it does any of {twins} twins, trained in the"
                " same way from"
                f" other seeds. An independent model does so by chance at most {numbers.p_value:.2%}"
                " of the time."
            )
        standing = (
            f"The target ranks {lineup.rank} of {twins + 1} in resemblance to it (p = {numbers.p_value:.3g})."
        )
    if flagged:
        return "suspected", (
            "The Univerifier scores it above every independent model that set its threshold. That carries no"
            f" guarantee for other kinds of model. {standing}"
        )
    if lineup is None:
        return "no-evidence", f"The Univerifier does not flag it. {standing}"
    return "no-evidence", standing + (" The Univerifier does not flag it." if numbers.univerifier else "")


def _answer_checks(numbers: Numbers) -> list[Check]:
    checks = []
    if numbers.unreadable:
        detail = (
            f"{min(numbers.unreadable.values())} Check the model, and `output` and `preprocess` in the spec."
        )
        checks.append(Check("usable answers", False, detail))
    if (found := numbers.competence) is not None:
        metric = (
            numbers.performance.metric
            if found.by_labels and numbers.performance
            else "agreement with the reference models"
        )
        detail = (
            f"Its {metric} is {found.value:.2f}, where more than {found.needed:.2f} shows that it"
            " does the task."
        )
        remedy = (
            " It may expect scaled or reordered features (set `preprocess`), or be a model of something else."
        )
        checks.append(Check("better than chance", found.passed, detail + remedy * (not found.passed)))
    return checks


def _recipe_checks(numbers: Numbers) -> list[Check]:
    if (oddity := numbers.oddity) is None:
        return []
    distance = (
        f"in its {oddity.trait}, the target lies {oddity.excess:.1f} times as far out as the farthest twin"
    )
    detail = f"The target is an ordinary twin: where it stands out most, {distance}."
    if oddity.outlier:
        detail = (
            f"The target is an outlier among its twins: {distance}. The declared recipe, data or split is not"
            " the one that made it. Declare the real one, with any early stopping or selection"
            " inside `train`."
        )
    return [Check("the recipe made the target", not oddity.outlier, detail)]


def _origin_checks(terms: Terms, numbers: Numbers) -> list[Check]:
    checks = []
    if numbers.guessed is not None:
        detail = "No run of the recipe from a commonly used seed resembles the target."
        if numbers.guessed:
            detail = (
                "It resembles the target, but the target came from a guessable seed (such as 0 or"
                " 42): a stranger"
                " with the same code and data would get the same model. If nobody else could have"
                " run the recipe,"
                " declare `private_recipe = true` under [target]."
            )
        checks.append(Check("the seed cannot be guessed", not numbers.guessed, detail))
    if (replay := numbers.replay) is not None:
        likeness = f"likeness {replay.likeness:.2f}, where a copy has 1"
        if not replay.first:
            passed, detail = (
                False,
                (
                    "It resembles the target, but a replay from `target.seed` does not give the"
                    f" target ({likeness}),"
                    " so the target may as well have been taken from the suspect. Check the seed"
                    " and the recipe."
                ),
            )
        elif not replay.resembled:
            passed, detail = (
                None,
                f"The suspect does not single out the replay from the owner's seed ({likeness}).",
            )
        elif replay.likeness < SAME_RUN:
            passed, detail = (
                None,
                f"A replay from the owner's seed gives the target only in part ({likeness}).",
            )
        else:
            passed, detail = True, f"A replay from the owner's seed gives the target ({likeness})."
        checks.append(Check("the owner can remake the target", passed, detail))
    return checks


def _sensitivity_checks(terms: Terms, numbers: Numbers) -> list[Check]:
    """Whether finding nothing means anything."""
    more = "Allow more `queries` or real `probe_data`, or get fuller outputs from the suspect."
    if numbers.copy_caught is None:
        needs = "" if terms.has_recipe else " A recipe would allow the line-up."
        return [Check("a copy is caught", False, f"No test could be run on what it answered. {more}{needs}")]
    checks = []
    if not numbers.scores_finite:
        detail = "A twin's answers are not finite: the recipe sometimes diverges. Handle that inside `train`."
        checks.append(Check("finite scores", False, detail))
    caught, total = (sum(getattr(p.caught, part) for p in numbers.power) for part in ("count", "total"))
    why = (
        " Runs of this recipe may barely differ, as in convex training, or the answers tell too"
        f" little. {more}"
    )
    copy = (
        "An exact copy of the target, asked in the same way,"
        f" {'is' if numbers.copy_caught else 'is not'} caught."
    )
    power = f"The audit catches {caught} of its own {total} thefts, asked in the same way."
    strong = caught >= max(1, LEAST_POWER * total)
    return [
        *checks,
        Check("a copy is caught", numbers.copy_caught, copy + why * (not numbers.copy_caught)),
        Check("measured power", strong, power + why * (not strong)),
    ]


def _assumptions(terms: Terms) -> tuple[str, ...]:
    assumptions = ["The audit's seed and settings were fixed before any answer of the suspect was seen."]
    if terms.has_recipe:
        runs = (
            "one unselected run"
            if terms.selected_from == 1
            else f"the best of at most {terms.selected_from} runs"
        )
        assumptions.append(
            f"The target is {runs} of the recipe, and was not picked from many for its likeness to"
            " the suspect."
            " No test shows this; a dated record of the target's hash from before the suspect appeared does."
        )
        if terms.private_recipe:
            assumptions.append(
                "The owner declares the recipe private: nobody else could have run it from the same seed."
            )
    return tuple(assumptions)


def _not_checked(terms: Terms, statement: Statement, numbers: Numbers) -> tuple[str, ...]:
    items = list(terms.omissions)
    if not terms.has_recipe:
        items.append(
            "The line-up. With `build` and `train`, or `architecture` and `training`, the audit could reach"
            " `derived`, which has a guaranteed false-accusation rate."
        )
    elif numbers.lineup and len(numbers.lineup.twin_scores) + 1 < terms.selected_from / terms.alpha - 1e-9:
        items.append("Later stages of twins: they are trained only while the target ranks first.")
    if numbers.power and terms.has_recipe and len(stages(terms.alpha, terms.selected_from)) > 1:
        items.append(
            "Power at this alpha: it was measured against the first 99 twins, and is lower against all."
        )
    if numbers.replay is None or numbers.replay.likeness < SAME_RUN or not numbers.replay.resembled:
        items.append(
            "Direction: resemblance does not show which model came from which. A replay of the recipe from"
            " `target.seed` that gives the target would."
        )
    failures = dict(statement.failures)
    if terms.has_guard and numbers.univerifier is None and FINGERPRINT not in failures:
        items.append(
            "The Univerifier: it needs class or score answers on the whole fingerprint, within the budget."
        )
    if numbers.competence is not None:
        items += [f"The {name} probe, which it did not answer. {cause}" for name, cause in failures.items()]
        if not statement.health:
            items.append("The health probes: the budget of queries does not cover them.")
    return tuple(items)
