"""The gates of memorization and membership.

A limit on either makes an audit a gate. Memorization and membership are then both judged: each by its limits
or, where it has none, by whether the audit clearly finds it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gnnguard_audit.findings import privacy_words, severity
from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.privacy import (
    ClassFigure,
    Estimate,
    Membership,
    Memorization,
    Population,
    worst,
)
from gnnguard_audit.privacy.gates.trust import UNTRUSTED, doubt, holds, unchecked
from gnnguard_audit.settings.privacy import PrivacySettings

# A class of this size, with this share of the members, is too large for its figure to be put down to noise.
LARGE, LARGE_SHARE = 100, 0.1


@dataclass(frozen=True)
class Scale:
    key: str  # of its limit
    marks: severity.Marks  # a gate that sets no limit on it tolerates less than a moderate figure
    words: str
    form: str


MEMORIZED = Scale("max_memorization_rate", severity.MEMORIZED, "{} are memorized", ".1%")
FOUND = Scale("max_tpr_at_1pct_fpr", severity.FOUND, "{} are found at 1% false positives", ".1%")
AUC = Scale("max_auc", severity.AUC, "the AUC is {}", ".3f")


@dataclass(frozen=True)
class Figure:
    """One measurement of all the members, and of each class."""

    scale: Scale
    whole: Estimate
    classes: Sequence[ClassFigure]
    attack: str = ""  # where it is not the reported one


def memorization(
    found: Memorization, population: Population, settings: PrivacySettings, trust: Check, applies: bool
) -> Check:
    name, key, limit = "memorization", MEMORIZED.key, settings.max_memorization_rate
    if not applies or trust.passed is None:
        why = doubt(trust) if applies else "Memorization needs a label's probability, and this task has none."
        if limit is not None:
            return Check(name, False, f"{unchecked(key)} {why}")
        return Check(name, False if applies and settings.gated else None, why)
    if not trust.passed or found.memorized is None or found.noise_floor is None:
        return Check(name, False, f"{UNTRUSTED} {trust.detail}")
    rate = found.memorized
    figure = Figure(MEMORIZED, Estimate.of(rate), found.classes)
    floor = Estimate.of(found.noise_floor).worded(".1%")
    detail = f"{privacy_words.memorized(found, population)} The noise floor is {floor}."
    if limit is None:
        return _unlimited(name, detail, [figure], settings, found.noise_floor.rate)
    if breach := next(_breaches([figure], limit, population), None):
        return Check(name, False, f"{detail} {breach}")
    # More labels hide memorization. f and g train on fewer than the target had, so they must agree.
    if population.pool_is_larger and (smaller := found.protocol):
        excess = smaller.memorized.rate - (smaller.noise_floor.rate if smaller.noise_floor else 0)
        if excess >= limit:
            smaller_runs = (
                f"But the pool trains on more {population.item}s than the target did. Runs on the target's "
                f"own memorize {Estimate.of(smaller.memorized).worded('.1%')}, "
                f"so `{key}` = {limit:g} is not shown to hold."
            )
            return Check(name, False, f"{detail} {smaller_runs}")
    return Check(name, True, f"{detail} {holds(key, limit)}")


def membership(found: Membership, population: Population, settings: PrivacySettings, trust: Check) -> Check:
    name = "membership"
    limits = {scale: limit for scale in (FOUND, AUC) if (limit := getattr(settings, scale.key)) is not None}
    few = f"There are {population.non_members} non-members (test {population.item}s in no other split)"
    if (attack := found.chosen) is None:
        if trust.passed is False:
            return Check(name, False, f"{UNTRUSTED} {trust.detail}")
        parts = [*(unchecked(scale.key) for scale in limits), f"{few}, too few to test an attack on."]
        if not settings.gated:
            return Check(name, None, " ".join(parts))
        return Check(name, False, " ".join([*parts, "A gate must test membership: hold out at least 10."]))
    figures = _figures(found)
    parts = [privacy_words.told_apart(attack, population), f"The attack is {attack.name}, {attack.query}."]
    if not attack.tpr_at_1pct_fpr:
        parts.append(f"{few}; a figure at 1% false positives needs 300.")
    weak = doubt(trust)  # a weak attack that finds little shows nothing
    if not limits:
        check = _unlimited(name, " ".join(parts), figures, settings)
        return Check(name, False, " ".join([*parts, weak])) if weak and settings.gated else check
    passed = True
    for scale, limit in limits.items():
        own = [figure for figure in figures if figure.scale is scale]
        failure = next(_breaches(own, limit, population), None)
        if not failure and (weak or not own):
            remedy = weak or f"Hold out more, or set `{AUC.key}` in its place."
            failure = f"{unchecked(scale.key)} {remedy}"
        passed &= not failure
        parts.append(failure or holds(scale.key, limit))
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
        usual = max(figure.whole.value, (figure.scale.marks.chance + limit) / 2)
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
            yield f"{seen}, and the interval reaches {setting}, so that is not shown to hold."


def _unlimited(
    name: str, detail: str, figures: Sequence[Figure], settings: PrivacySettings, floor: float = 0.0
) -> Check:
    if not settings.gated:
        return Check(name, True, f"{detail} No limit is set.")
    for figure in figures:
        scale, whole, part = figure.scale.marks, figure.whole, worst(figure.classes)
        # Of many attacks and classes some are high by luck, so those must be surely over.
        real = whole.low >= scale.moderate if figure.attack else whole.low > max(scale.chance, floor)
        if real and whole.value >= scale.moderate:
            seen = _seen(figure, None)
        elif part and part.least >= scale.moderate:
            seen = _seen(figure, part)
        else:
            continue
        remedy = f"Lower it with one of the `mitigations`, or set `{figure.scale.key}` to what you accept."
        return Check(name, False, f"{detail} {seen}, and no limit of this gate covers that. {remedy}")
    return Check(name, True, f"{detail} No limit is set on it, and the audit finds too little to need one.")


def _seen(figure: Figure, part: ClassFigure | None) -> str:
    who = f"In {part.name} ({part.members:,} members)" if part else "Over all members"
    attack = f", under another attack ({figure.attack})," if figure.attack else ""
    estimate = (part.estimate if part else figure.whole).worded(figure.scale.form)
    return f"{who}{attack} {figure.scale.words.format(estimate)}"
