"""How serious each privacy finding is, whatever limits were set, and what to do about it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from gnnguard_audit.findings import privacy_words
from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.privacy import Attack, Epsilon, Erasure, Estimate, PrivacyFinding

SeverityLevel = Literal["none found", "low", "unknown", "moderate", "high"]
LEVELS: tuple[SeverityLevel, ...] = ("none found", "low", "unknown", "moderate", "high")


@dataclass(frozen=True)
class Marks:
    """The values of a figure at which its severity rises."""

    chance: float
    moderate: float
    high: float

    def level(self, figure: Estimate, chance: float = 0.0) -> SeverityLevel:
        if figure.low <= max(self.chance, chance):  # too few items may hide a large leak
            return "unknown" if figure.high >= self.high else "none found"
        return "high" if figure.value >= self.high else "moderate" if figure.value >= self.moderate else "low"

    def surely(self, least: float) -> SeverityLevel:
        """For one of many groups or attacks, some of which are high by luck."""
        return "high" if least >= self.high else "moderate" if least >= self.moderate else "none found"


MEMORIZED, FOUND, AUC = Marks(0.0, 0.05, 0.2), Marks(0.01, 0.05, 0.1), Marks(0.5, 0.6, 0.75)


@dataclass(frozen=True)
class Risk:
    check: str
    level: SeverityLevel
    finding: str
    next_step: str = ""


@dataclass(frozen=True)
class Severity:
    level: SeverityLevel  # the highest of the risks'
    risks: tuple[Risk, ...]  # from the highest

    @property
    def large(self) -> bool:
        return self.level in ("moderate", "high")


def severity(found: PrivacyFinding, checks: Sequence[Check]) -> Severity:
    trusted = any(check.name == "recipe" and check.passed for check in (*found.checks, *checks))
    risks = []
    for risk in _risks(found):
        if not trusted and risk.level in (
            "none found",
            "low",
        ):  # a weak attack that finds little shows nothing
            step = (
                "Give the recipe that made the target, so that the `recipe` check passes, and audit it again."
            )
            risk = Risk(risk.check, "unknown", risk.finding, step)
        risks.append(risk)
    failed = {check.name for check in checks if check.passed is False}
    risks.sort(key=lambda risk: (-LEVELS.index(risk.level), risk.check not in failed))
    return Severity(risks[0].level if risks else "unknown", tuple(risks))


def _risks(found: PrivacyFinding) -> Iterator[Risk]:
    who, memory, members = found.population, found.memorization, found.membership
    steps = "Try `mitigations` to see what early stopping or more weight decay would cost"
    if found.mitigations:
        steps = "Train with one of the changes under “What to do”"
    if who and memory.memorized:
        whole = MEMORIZED.level(
            Estimate.of(memory.memorized), memory.noise_floor.rate if memory.noise_floor else 0
        )
        level = _highest(whole, *(MEMORIZED.surely(part.least) for part in memory.classes))
        step = f"{steps}. `scores` lists the memorized {who.item}s, which are often wrong or rare ones."
        yield _risk("memorization", level, privacy_words.memorized(memory, who), step)
    if who and (attack := members.chosen):
        groups = [(AUC, group.auc) for group in members.groups]
        groups += [(FOUND, group.tpr_at_1pct_fpr) for group in members.groups if group.tpr_at_1pct_fpr]
        whole = _highest(
            AUC.level(attack.auc),
            *[FOUND.level(r) for r in [attack.tpr_at_1pct_fpr] if r and r.low > FOUND.chance],
        )
        others = [level for each in members.attacks for level in _sure_levels(each)]
        level = _highest(whole, *others, *(marks.surely(part.least) for marks, part in groups))
        finding = privacy_words.told_apart(attack, who)
        if level != whole:
            finding += " One group, or another attack, shows more than that: see “Who can tell”."
        step = (
            "Treat the model and its outputs as personal data if being among its training "
            f"{who.item}s is sensitive, "
            f"and limit who can query it. {steps}, or train with differential privacy."
        )
        yield _risk("membership", level, finding, step)
    if found.edges and found.edges.auc:
        step = (
            "Keep the scores of nodes and pairs as confidential as the graph. "
            "If they must be shared, give labels "
            "alone, or train and answer with differential privacy for edges."
        )
        level = AUC.level(found.edges.auc)
        if found.edges.doubt and level in ("none found", "low"):
            level = "unknown"
        yield _risk("edges", level, privacy_words.edge_leak(found.edges), step)
    if found.edges and (moved := found.edges.influence) and moved.low > 0.5:
        finding = (
            "An attacker who can also change a node's features tells a linked node from another "
            f"{moved.worded('.0%')} of the time; guessing gives 50%."
        )
        yield Risk(
            "changed features",
            "moderate",
            finding,
            "Do not let outsiders change features and read other nodes' outputs.",
        )
    if found.epsilon:
        yield _of_claim(found.epsilon)
    if who and found.erasure:
        yield _of_erasure(found.erasure, who.item)


def _of_claim(found: Epsilon) -> Risk:
    bound = f"epsilon is at least {found.lower_bound:.2f}, with 95% confidence"
    if found.refuted:
        step = "Withdraw the claim until the noise, the clipping and the accounting have been checked."
        return Risk("epsilon", "high", f"The claimed epsilon of {found.claim:g} is false: {bound}.", step)
    finding = f"The claimed epsilon of {found.claim:g} was not refuted, which does not prove it: {bound}."
    step = (
        "Have the noise and the accounting reviewed: "
        "a recipe that learns little can pass with no noise at all."
    )
    if found.highest_bound <= found.claim:
        step = "The claim is too high for this audit to test. Raise `models`."
    return Risk("epsilon", "unknown", finding, step)


def _of_erasure(found: Erasure, item: str) -> Risk:
    items = f"The {found.items:,} erased {item}s"
    if found.remembered or found.marked:
        how, p = (
            ("still look like members", found.p_value)
            if found.remembered
            else ("stand out as badly answered", found.p_value_below)
        )
        step = (
            "Do not report them as erased. Train the model again from the start without them, "
            "and withdraw this one."
        )
        return Risk("erasure", "high", f"{items} {how} (p = {p:.2g}).", step)
    if found.faint:
        return Risk(
            "erasure",
            "unknown",
            privacy_words.faint_trace(found, item),
            "Ask for the records of the retraining.",
        )
    finding = f"{items} were not shown to look like members (p = {found.p_value:.2g})."
    if found.powerful:
        return Risk("erasure", "none found", finding)
    return Risk(
        "erasure",
        "unknown",
        finding,
        "This test is too weak for them. Ask for the records of the retraining.",
    )


def _sure_levels(attack: Attack) -> list[SeverityLevel]:
    rates: list[float] = [part.least for part in attack.tpr_by_class]
    rates += [attack.tpr_at_1pct_fpr.low] if attack.tpr_at_1pct_fpr else []
    aucs = [attack.auc.low, *(part.least for part in attack.auc_by_class)]
    return [*map(FOUND.surely, rates), *map(AUC.surely, aucs)]


def _highest(*levels: SeverityLevel) -> SeverityLevel:
    return max(levels, key=LEVELS.index)


def _risk(check: str, level: SeverityLevel, finding: str, step: str) -> Risk:
    if level == "unknown":
        step = "The measurement is too rough to rule out a large leak. See the check below."
    return Risk(check, level, finding, step if level not in ("none found", "low") else "")
