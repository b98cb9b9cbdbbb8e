"""The findings of an ownership page: their order, and what they have in common."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

from gnnguard_audit.findings.common import Rate
from gnnguard_audit.findings.ownership import OwnershipFinding

VERDICTS = ("derived", "suspected", "inconclusive", "no-evidence")
# Past the best twin, in the twins' standard deviations. Only the words of a page depend on these.
CLEAR, WIDE = 2.0, 10.0


@dataclass(frozen=True)
class Standing:
    """The target among its twins, in their standard deviations from their mean."""

    target: float
    twins: tuple[float, ...]

    @property
    def margin(self) -> Literal["narrow", "clear", "very wide"]:
        """Of a target that comes first."""
        lead = self.target - max(self.twins)
        return "very wide" if lead >= WIDE else "clear" if lead >= CLEAR else "narrow"


def standing(finding: OwnershipFinding) -> Standing | None:
    """None where there is no line-up, or the twins' scores do not vary."""
    lineup = finding.lineup
    if not lineup or lineup.distance is None or len(set(lineup.twin_scores)) < 2:
        return None
    twins = NormalDist.from_samples(lineup.twin_scores)
    return Standing(lineup.distance, tuple(map(twins.zscore, lineup.twin_scores)))


def gravest_first(findings: Iterable[OwnershipFinding]) -> list[OwnershipFinding]:
    """Accusations by their strength. The others stay in the order of the spec."""

    def gravity(finding: OwnershipFinding) -> tuple[float, ...]:
        first = (VERDICTS.index(finding.verdict), not finding.identical_weights)
        if finding.verdict != "derived":
            return first
        placed = standing(finding)
        return (*first, finding.test != "weights", -placed.target if placed else 0)

    return sorted(findings, key=gravity)


def grouped[Key: Hashable](
    findings: Iterable[OwnershipFinding], keys_of: Callable[[OwnershipFinding], Iterable[Key]]
) -> dict[Key, list[OwnershipFinding]]:
    """The findings that have each key, in the order in which the keys are first met."""
    groups: dict[Key, list[OwnershipFinding]] = {}
    for finding in findings:
        for key in keys_of(finding):
            groups.setdefault(key, []).append(finding)
    return groups


def holders(findings: Sequence[OwnershipFinding], field: str) -> dict[Hashable, list[OwnershipFinding]]:
    """By each item of a field such as `assumptions`, so that a page states it once."""
    return grouped(findings, lambda finding: getattr(finding, field))


def by_verdict(findings: Sequence[OwnershipFinding]) -> dict[str, list[OwnershipFinding]]:
    return grouped(findings, lambda finding: [str(finding.verdict)])


def by_power(findings: Sequence[OwnershipFinding]) -> list[list[OwnershipFinding]]:
    """Suspects that were asked in the same way share one measurement."""
    return list(grouped(findings, lambda finding: [finding.power] if finding.power else []).values())


def caught(finding: OwnershipFinding) -> Rate:
    """Of all the audit's own thefts."""
    rates = [kind.caught for kind in finding.power]
    return Rate.of(sum(rate.count for rate in rates), sum(rate.total for rate in rates))


def by_univerifier(findings: Sequence[OwnershipFinding]) -> list[list[OwnershipFinding]]:
    """Suspects whose scores are held against the same threshold and held-out models."""

    def scale(finding: OwnershipFinding) -> list[Hashable]:
        found = finding.univerifier
        return [(found.threshold_log_odds, found.pirate_log_odds)] if found else []

    return list(grouped(findings, scale).values())
