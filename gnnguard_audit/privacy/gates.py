"""The one place where privacy figures become a pass or a fail.

One limit makes an audit a gate. Memorization and membership are then both judged: each by its limits or,
where it has none, by whether the audit clearly finds it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.privacy import (
    ClassFigure,
    Estimate,
    Membership,
    Memorization,
    Population,
    worst,
)
from gnnguard_audit.settings.privacy import PrivacySettings

NO_RECIPE = (
    "Memorization and the stronger attacks need the target's PyTorch weights and its recipe: `script`, "
    "`build` and `train`, or `architecture` and `training`."
)
NO_WITHHOLDING = (
    "So memorization, the stronger attacks and mitigations cannot be checked. They need `build` and `train`"
    " functions for it."
)
UNTRUSTED = "The `recipe` check failed, so the reference models do not speak for the target."
# A class of this size, with this share of the members, is too large for its figure to be put down to noise.
LARGE, LARGE_SHARE = 100, 0.1


@dataclass(frozen=True)
class Scale:
    key: str  # of its limit
    chance: float  # its value for a model that gives nothing away
    tolerated: float  # by a gate that sets no limit on it
    words: str


MEMORIZED = Scale("max_memorization_rate", 0.0, 0.05, "{:.1%} are memorized")
FOUND = Scale("max_tpr_at_1pct_fpr", 0.01, 0.05, "{:.1%} are found at 1% false positives")
AUC = Scale("max_auc", 0.5, 0.6, "the AUC is {:.3f}")


@dataclass(frozen=True)
class Figure:
    """One measurement of all the members, and of each class."""

    scale: Scale
    whole: Estimate
    classes: Sequence[ClassFigure]
    attack: str = ""  # where it is not the reported one


def recipe(conditions: Sequence[Check], obstacle: str = "") -> Check:
    if not conditions:
        return Check("recipe", None, obstacle or NO_RECIPE)
    failed = [check for check in conditions if not check.passed]
    return Check("recipe", not failed, " ".join(check.detail for check in failed or conditions))


def _no_pool(trust: Check) -> str:
    return trust.detail or NO_RECIPE


def memorization(
    found: Memorization, population: Population, settings: PrivacySettings, trust: Check, applies: bool
) -> Check:
    name, key, limit = "memorization", MEMORIZED.key, settings.max_memorization_rate
    if not applies or trust.passed is None:
        why = (
            _no_pool(trust)
            if applies
            else "Memorization needs a label's probability, and this task has none."
        )
        if limit is not None:
            return Check(name, False, f"{_unchecked(key)} {why}")
        return Check(name, False if applies and settings.limited() else None, why)
    if not trust.passed or found.memorized is None or found.noise_floor is None:
        return Check(name, False, f"{UNTRUSTED} {trust.detail}")
    rate = found.memorized
    figure = Figure(MEMORIZED, Estimate(rate.rate, rate.low, rate.high), found.classes)
    detail = (
        f"{rate.rate:.1%} of the {rate.total:,} training {population.item}s are memorized "
        f"({_interval(figure.whole)}), against a noise floor of {found.noise_floor.rate:.1%}.{_worst(figure)}"
    )
    if limit is None:
        return _unlimited(name, detail, [figure], settings, found.noise_floor.rate)
    if breach := next(_breaches([figure], limit, population), None):
        return Check(name, False, f"{detail} {breach}")
    # More labels hide memorization. f and g train on fewer than the target had, so they must agree.
    if population.pool_is_larger and (smaller := found.protocol):
        excess = smaller.memorized.rate - (smaller.noise_floor.rate if smaller.noise_floor else 0)
        if excess >= limit:
            doubt = (
                f"But the pool trains on more {population.item}s than the target did. Runs on the target's "
                f"own memorize {smaller.memorized.rate:.1%}, so `{key}` = {limit:g} is not shown to hold."
            )
            return Check(name, False, f"{detail} {doubt}")
    return Check(name, True, f"{detail} {_holds(key, limit)}")


def membership(found: Membership, population: Population, settings: PrivacySettings, trust: Check) -> Check:
    name = "membership"
    limits = {scale: limit for scale in (FOUND, AUC) if (limit := getattr(settings, scale.key)) is not None}
    few = f"There are {population.non_members} non-members (test {population.item}s in no other split)"
    if (attack := found.chosen) is None:
        if trust.passed is False:
            return Check(name, False, f"{UNTRUSTED} {trust.detail}")
        parts = [*(_unchecked(scale.key) for scale in limits), f"{few}, too few to test an attack on."]
        if not settings.limited():
            return Check(name, None, " ".join(parts))
        return Check(name, False, " ".join([*parts, "A gate must test membership: hold out at least 10."]))
    figures = _figures(found)
    parts = [f"The attack ({attack.name}, {attack.query}) has AUC {attack.auc.value:.3f}."]
    if tpr := attack.tpr_at_1pct_fpr:
        parts.append(f"It finds {tpr.value:.1%} of members at 1% false positives ({_interval(tpr)}).")
    else:
        parts.append(f"{few}; a figure at 1% false positives needs 300.")
    parts[-1] += _worst(figures[0])
    # A weak attack that finds little shows nothing.
    weak = "" if trust.passed else _no_pool(trust) if trust.passed is None else UNTRUSTED
    if not limits:
        check = _unlimited(name, " ".join(parts), figures, settings)
        return Check(name, False, " ".join([*parts, weak])) if weak and settings.limited() else check
    passed = True
    for scale, limit in limits.items():
        own = [figure for figure in figures if figure.scale is scale]
        failure = next(_breaches(own, limit, population), None)
        if not failure and (weak or not own):
            remedy = weak or f"Hold out more, or set `{AUC.key}` in its place."
            failure = f"{_unchecked(scale.key)} {remedy}"
        passed &= not failure
        parts.append(failure or _holds(scale.key, limit))
    return Check(name, passed, " ".join(parts))


def _figures(found: Membership) -> list[Figure]:
    """Of every attack, and first of the reported one."""
    figures = []
    for attack in sorted(found.attacks, key=lambda attack: attack != found.chosen):
        other = "" if attack == found.chosen else f"{attack.name}, {attack.query}"
        if attack.tpr_at_1pct_fpr:
            figures.append(Figure(FOUND, attack.tpr_at_1pct_fpr, attack.tpr_by_class, other))
        figures.append(Figure(AUC, attack.auc, attack.auc_by_class, other))
    return figures


def _breaches(figures: Sequence[Figure], limit: float, population: Population) -> Iterator[str]:
    """Why the limit does not hold, from the highest figure down."""
    over: list[tuple[Figure, ClassFigure | None, Estimate]] = []
    for figure in figures:
        # Holding each small class to its own wide interval would fail every model. One that is surely worse
        # than the whole, and surely over halfway to the limit, is not there by noise.
        usual = max(figure.whole.value, (figure.scale.chance + limit) / 2)
        over.append((figure, None, figure.whole))
        for part in figure.classes:
            large = part.size >= LARGE and part.members >= LARGE_SHARE * population.members
            if part.least > usual or (large and part.estimate.value >= limit):
                over.append((figure, part, part.estimate))
    for figure, where, estimate in sorted(over, key=lambda entry: -entry[2].value):
        setting, seen = f"`{figure.scale.key}` = {limit:g}", _seen(figure, where)
        if estimate.value >= limit:
            yield f"{seen}, which breaks {setting}. `mitigations` measures ways to lower it."
        elif estimate.high >= limit:
            yield f"{seen}, and the interval reaches {estimate.high:.3f}, so {setting} is not shown to hold."


def _unlimited(
    name: str, detail: str, figures: Sequence[Figure], settings: PrivacySettings, floor: float = 0.0
) -> Check:
    if not settings.limited():
        return Check(name, True, f"{detail} No limit is set.")
    for figure in figures:
        scale, whole, part = figure.scale, figure.whole, worst(figure.classes)
        # Of many attacks and classes some are high by luck, so those must be surely over.
        real = whole.low >= scale.tolerated if figure.attack else whole.low > max(scale.chance, floor)
        if real and whole.value >= scale.tolerated:
            seen = _seen(figure, None)
        elif part and part.least >= scale.tolerated:
            seen = _seen(figure, part)
        else:
            continue
        remedy = f"Lower it with one of the `mitigations`, or set `{scale.key}` to what you accept."
        return Check(name, False, f"{detail} {seen}, and no limit of this gate covers that. {remedy}")
    return Check(name, True, f"{detail} No limit is set on it, and the audit finds too little to need one.")


def _seen(figure: Figure, part: ClassFigure | None) -> str:
    who = f"In {part.name} ({part.members:,} members)" if part else "Over all members"
    attack = f", under another attack ({figure.attack})," if figure.attack else ""
    return f"{who}{attack} {figure.scale.words.format((part.estimate if part else figure.whole).value)}"


def _worst(figure: Figure) -> str:
    if (part := worst(figure.classes)) is None or part.estimate.value <= figure.whole.value:
        return ""
    return f" The worst is {part.name}, where {figure.scale.words.format(part.estimate.value)}."


def _interval(figure: Estimate) -> str:
    return f"95% interval {figure.low:.1%} to {figure.high:.1%}"


def _unchecked(key: str) -> str:
    return f"`{key}` cannot be checked, so it does not pass."


def _holds(key: str, limit: float) -> str:
    return f"`{key}` = {limit:g} holds."
