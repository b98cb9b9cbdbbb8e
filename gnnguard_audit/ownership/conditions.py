"""What has to hold for a verdict to stand, each as a check with its cause and remedy."""

from gnnguard_audit.findings.common import Check
from gnnguard_audit.ownership.judge import Numbers
from gnnguard_audit.ownership.record import Terms

# An audit that catches a smaller share of its own thefts than this has no power to speak of.
LEAST_POWER = 0.2


def answer_checks(numbers: Numbers) -> list[Check]:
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
            f"Its {metric} is {found.value:.2f}, where more than {found.needed:.2f} shows that it does the"
            " task."
        )
        remedy = (
            " It may expect scaled or reordered features (set `preprocess`), or be a model of something else."
        )
        checks.append(Check("better than chance", found.passed, detail + remedy * (not found.passed)))
    return checks


def recipe_checks(numbers: Numbers) -> list[Check]:
    if (oddity := numbers.oddity) is None:
        return []
    distance = (
        f"in its {oddity.trait}, the target lies {oddity.excess:.1f} times as far out as the farthest twin"
    )
    detail = f"The target is an ordinary twin: where it stands out most, {distance}."
    if oddity.outlier:
        detail = (
            f"The target is an outlier among its twins: {distance}. The declared recipe, data or split is"
            " not the one that made it. Declare the real one, with any early stopping or selection inside"
            " `train`."
        )
    return [Check("the recipe made the target", not oddity.outlier, detail)]


def origin_checks(numbers: Numbers) -> list[Check]:
    checks = []
    if numbers.guessed is not None:
        detail = "No run of the recipe from a commonly used seed resembles the target."
        if numbers.guessed:
            detail = (
                "It resembles the target, but the target came from a guessable seed (such as 0 or 42): a"
                " stranger with the same code and data would get the same model."
            )
        checks.append(Check("the seed cannot be guessed", not numbers.guessed, detail))
    if (replay := numbers.replay) is not None:
        likeness = f"likeness {replay.likeness:.2f}, where a copy has 1"
        passed: bool | None = None
        if not replay.first:
            passed = False
            detail = (
                "It resembles the target, but a replay from `target.seed` does not give the target"
                f" ({likeness}), so the target may as well have been taken from the suspect. Check the seed"
                " and the recipe."
            )
        elif not replay.resembled:
            detail = f"The suspect does not single out the replay from the owner's seed ({likeness})."
        elif not replay.shows_direction:
            detail = f"A replay from the owner's seed gives the target only in part ({likeness})."
        else:
            passed, detail = True, f"A replay from the owner's seed gives the target ({likeness})."
        checks.append(Check("the owner can remake the target", passed, detail))
    return checks


def sensitivity_checks(terms: Terms, numbers: Numbers) -> list[Check]:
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
        " Runs of this recipe may barely differ, as in convex training, or the answers tell too little."
        f" {more}"
    )
    copy = (
        f"An exact copy of the target, asked in the same way, {'is' if numbers.copy_caught else 'is not'}"
        " caught."
    )
    power = f"The audit catches {caught} of its own {total} thefts, asked in the same way."
    strong = caught >= max(1, LEAST_POWER * total)
    return [
        *checks,
        Check("a copy is caught", numbers.copy_caught, copy + why * (not numbers.copy_caught)),
        Check("measured power", strong, power + why * (not strong)),
    ]
