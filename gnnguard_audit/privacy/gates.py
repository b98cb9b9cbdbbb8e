"""The one place where privacy figures become a pass or a fail."""

from collections.abc import Sequence

from gnnguard_audit.findings.common import Check, Rate
from gnnguard_audit.findings.privacy import Estimate, Membership, Memorization, Population
from gnnguard_audit.settings.privacy import PrivacySettings

NO_RECIPE = (
    "Memorization and the stronger attacks need the target's PyTorch weights and its recipe: `build` and "
    "`train`, or `architecture` and `training`."
)
UNTRUSTED = "The `recipe` check failed, so the reference models do not speak for the target."


def recipe(conditions: Sequence[Check]) -> Check:
    if not conditions:
        return Check("recipe", None, NO_RECIPE)
    failed = [check for check in conditions if not check.passed]
    return Check("recipe", not failed, " ".join(check.detail for check in failed or conditions))


def memorization(
    found: Memorization, population: Population, limit: float | None, trust: Check, applies: bool
) -> Check:
    name, key = "memorization", "max_memorization_rate"
    if not applies or trust.passed is None:
        why = NO_RECIPE if applies else "Memorization needs a label's probability, and this task has none."
        return Check(name, None, why) if limit is None else Check(name, False, f"{_unchecked(key)} {why}")
    if not trust.passed or found.memorized is None or found.noise_floor is None:
        return Check(name, False, f"{UNTRUSTED} {trust.detail}")
    rate = found.memorized
    detail = (
        f"{rate.rate:.1%} of the {rate.total:,} training {population.item}s are memorized "
        f"({_interval(rate)}), against a noise floor of {found.noise_floor.rate:.1%}."
    )
    if limit is None:
        return Check(name, True, f"{detail} No limit is set.")
    # More labels hide memorization. f and g train on fewer than the target had, so they must agree.
    if rate.high < limit and population.pool_is_larger and (smaller := found.protocol):
        excess = smaller.memorized.rate - (smaller.noise_floor.rate if smaller.noise_floor else 0)
        if excess >= limit:
            doubt = (
                f"But the pool trains on more {population.item}s than the target did. Runs on the target's "
                f"own memorize {smaller.memorized.rate:.1%}, so `{key}` = {limit:g} is not shown to hold."
            )
            return Check(name, False, f"{detail} {doubt}")
    return Check(name, rate.high < limit, f"{detail} {_against(key, limit, rate.rate, rate.high)}")


def membership(found: Membership, population: Population, settings: PrivacySettings, trust: Check) -> Check:
    name = "membership"
    limits = {"tpr_at_1pct_fpr": settings.max_tpr_at_1pct_fpr, "auc": settings.max_auc}
    wanted = {figure: limit for figure, limit in limits.items() if limit is not None}
    few = f"There are {population.non_members} non-members (test {population.item}s in no other split)"
    if (attack := found.chosen) is None:
        if trust.passed is False:
            return Check(name, False, f"{UNTRUSTED} {trust.detail}")
        parts = [*(_unchecked(f"max_{figure}") for figure in wanted), f"{few}, too few to test an attack on."]
        return Check(name, False if wanted else None, " ".join(parts))
    parts = [f"The attack ({attack.name}, {attack.query}) has AUC {attack.auc.value:.3f}."]
    if tpr := attack.tpr_at_1pct_fpr:
        parts.append(f"It finds {tpr.value:.1%} of members at 1% false positives ({_interval(tpr)}).")
    else:
        parts.append(f"{few}; a figure at 1% false positives needs 300.")
    passed = True
    for figure, limit in wanted.items():
        key, estimate = f"max_{figure}", getattr(attack, figure)
        # A limit holds against every attack, so one that is clearly over it counts, though it was not chosen.
        over = [a for a in found.attacks if estimate and getattr(a, figure).low >= limit]
        if estimate is None:
            verdict = _unchecked(key)
        elif estimate.high >= limit:
            verdict = _against(key, limit, estimate.value, estimate.high)
        elif over:
            verdict = f"Another attack ({over[0].name}, {over[0].query}) is over `{key}` = {limit:g}."
        elif not trust.passed:  # a weak attack that finds little shows nothing
            verdict = f"{_unchecked(key)} {NO_RECIPE if trust.passed is None else UNTRUSTED}"
        else:
            parts.append(_against(key, limit, estimate.value, estimate.high))
            continue
        passed = False
        parts.append(verdict)
    return Check(name, passed, " ".join(parts if wanted else [*parts, "No limit is set."]))


def _interval(figure: Rate | Estimate) -> str:
    return f"95% interval {figure.low:.1%} to {figure.high:.1%}"


def _unchecked(key: str) -> str:
    return f"`{key}` cannot be checked, so it does not pass."


def _against(key: str, limit: float, value: float, high: float) -> str:
    if high < limit:
        return f"That is under `{key}` = {limit:g}."
    if value < limit:
        return f"The interval reaches {high:.3f}, so `{key}` = {limit:g} is not shown to hold."
    return f"That breaks `{key}` = {limit:g}. `mitigations` measures ways to lower it."
