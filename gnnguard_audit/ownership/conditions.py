"""What has to hold for a verdict to stand, each as a check with its cause and remedy."""

from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.ownership import ColumnOrder
from gnnguard_audit.ownership.judge import Numbers, caught_of
from gnnguard_audit.ownership.record import FixedSettings


def answer_checks(numbers: Numbers) -> list[Check]:
    checks = []
    if numbers.unreadable:
        detail = (
            f"{min(numbers.unreadable.values())} Check the model, and `output` and `preprocess` in the spec."
        )
        checks.append(Check("usable answers", False, detail, "usable-answers"))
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
        detail += remedy * (not found.passed)
        checks.append(Check("better than chance", found.passed, detail, "does-task"))
    return checks


def column_checks(columns: ColumnOrder | None) -> list[Check]:
    if columns is None:
        return []
    if columns.recovered:
        detail = "Its answers show the order in which it takes the feature columns."
    else:
        sign = (
            "It takes the feature columns in another order, which its answers show only in part."
            if columns.order
            else "It may take the feature columns in another order: the data's is not seen to suit it better"
            " than a random one, and its own was not found."
        )
        detail = f"{sign} A theft could be missed for that. Set `preprocess` to put them in its order."
    return [Check("the order of its columns is known", columns.recovered, detail, "column-order")]


def recipe_checks(numbers: Numbers) -> list[Check]:
    """Whether the declared seed and recipe can have made the target."""
    checks = []
    if (replay := numbers.replay) is not None:
        likeness = f"likeness {replay.likeness:.2f}, where a copy has 1"
        passed: bool | None = replay.same_run
        if replay.same_run:
            detail = f"A replay from the owner's seed gives the target ({likeness})."
        elif replay.same_start:
            passed = None
            detail = (
                f"The owner's seed drew the target's first weights, but a replay does not give the target"
                f" ({likeness}). Another device, or a difference in the recipe, has that effect."
            )
        else:
            detail = (
                f"A replay from the declared seed does not give the target ({likeness}), and that seed did"
                " not draw its first weights. Check the seed and the recipe, or declare no seed."
            )
        checks.append(Check("the owner can remake the target", passed, detail, "replay"))
    if numbers.weights and numbers.same_order and numbers.weights.start == "another seed":
        detail = (
            "Its hidden units are in the target's order, but the declared seed is not seen to have drawn the"
            " target's first weights. Check the seed, or remove it and declare `from_scratch = true`."
        )
        checks.append(Check("the owner's seed drew the target's start", False, detail, "replay"))
    if (deviation := numbers.deviation) is not None:
        distance = (
            f"in its {deviation.trait}, the target lies {deviation.excess:.1f} times as far out as the"
            " farthest twin"
        )
        detail = f"The target is no outlier among its twins: where it stands out most, {distance}."
        if deviation.outlier:
            detail = (
                f"The target is an outlier among its twins: {distance}. The declared recipe, data or split is"
                " not the one that made it. Declare the real one, with any early stopping or selection inside"
                " `train`."
            )
        checks.append(Check("the target is like its twins", not deviation.outlier, detail, "typical"))
    return checks


def secrecy_checks(fixed: FixedSettings, numbers: Numbers) -> list[Check]:
    """Whether a stranger could have had the target's start."""
    if numbers.guessed is None:
        return []
    stranger = "A stranger who starts from that seed gets a like model honestly."
    retrain = "Only a model that was trained from a secret seed can be defended."
    if not numbers.guessed:
        detail = (
            "The owner's seed is not a short one, a date or a pattern."
            if numbers.replayed or (numbers.weights and numbers.weights.start == "seed")
            else "No seed that was searched for shows in the target's weights or gives a like model."
        )
    elif (seed := fixed.fixed_seed) and seed.value is None:
        detail = (
            "It resembles the target, but every run of the recipe has the same start, from the seed that is"
            f" set at {seed.place}. {stranger} If that seed is secret, declare it as `seed` under [target]."
        )
    elif seed:
        detail = (
            "It resembles the target, but every run of the recipe has the same start, from the guessable"
            f" seed {seed.value} that is set at {seed.place}. {stranger} If the target was built from a"
            " secret seed after that, declare it as `seed` under [target]."
        )
    else:
        detail = f"It resembles the target, but the target came from a guessable seed. {stranger} {retrain}"
    return [Check("no guessable start is found", not numbers.guessed, detail, "secret-start")]


def sensitivity_checks(fixed: FixedSettings, numbers: Numbers) -> list[Check]:
    """Whether finding nothing means anything."""
    more = "Allow more `queries` or real `probe_data`, or get fuller outputs from the suspect."
    more += " A larger `budget` would measure it better." * (fixed.sizes != fixed.stages)
    more += "" if fixed.has_recipe else " A recipe would allow the line-up."
    if numbers.copy_caught is None:
        detail = f"No test could be run on what it answered. {more}"
        return [Check("a copy is caught", False, detail, "copy-caught")]
    checks = []
    if not numbers.scores_finite:
        detail = "A twin's answers are not finite: the recipe sometimes diverges. Handle that inside `train`."
        checks.append(Check("finite scores", False, detail, "finite-scores"))
    why = (
        " Runs of this recipe may barely differ: training may be convex, or `train` may resume from the"
        f" checkpoint of a finished run, which should then be moved away. Or the answers tell too"
        f" little. {more}"
    )
    copy = (
        f"An exact copy of the target, asked in the same way, {'is' if numbers.copy_caught else 'is not'}"
        " caught."
    )
    checks.append(
        Check("a copy is caught", numbers.copy_caught, copy + why * (not numbers.copy_caught), "copy-caught")
    )
    # Students count apart: a theft that keeps the weights is far easier to catch, and would hide their loss.
    for students, thefts, code in (
        (False, "altered copies", "copies-power"),
        (True, "students", "students-power"),
    ):
        caught, total, strong = caught_of(numbers.power, students)
        name = f"a fifth of {thefts} or more are caught"
        if total:
            detail = f"The audit catches {caught} of its own {total} {thefts}, asked in the same way."
            checks.append(Check(name, strong, detail + why * (not strong), code))
        elif students:
            detail = (
                "None of the audit's own students learned the task, so its power against students is unknown."
                " Raise `pirates` under [ownership]."
            )
            checks.append(Check(name, False, detail, code))
    return checks
