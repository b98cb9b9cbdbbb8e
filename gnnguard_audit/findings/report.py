"""All that one audit found in one run, and what it did not get to."""

import dataclasses
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.context import Descriptions, Engagement, Origin
from gnnguard_audit.findings.evidence import Recording, Registration, Seal
from gnnguard_audit.findings.ownership import OwnershipFinding, Verdict
from gnnguard_audit.findings.privacy import PrivacyFinding
from gnnguard_audit.findings.severity import Severity, severity

# Of a report and its bundle. A change to their codes, or to how a number follows from the answers, needs a
# new one, and the old scoring frozen in `evidence/`.
FORMAT = 2


@dataclass(frozen=True)
class Cost:
    """This run's work alone: a run served from the cache trains nothing."""

    seconds: float = 0.0
    models_trained: int = 0
    epochs_trained: int = 0

    def __add__(self, other: Cost) -> Cost:
        return Cost(*map(sum, zip(dataclasses.astuple(self), dataclasses.astuple(other), strict=True)))


@dataclass(frozen=True, kw_only=True)
class Report:
    name: str
    task: str = ""
    created: str = ""
    expected: Mapping[str, Verdict | None] = field(default_factory=dict)  # for each suspect asked about
    asked_checks: tuple[str, ...] = ()  # of privacy
    ownership: tuple[OwnershipFinding, ...] = ()
    checks: tuple[Check, ...] = ()
    privacy: PrivacyFinding | None = None
    problem: str | None = None  # why some of it was not run
    hashes: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
    suspect_code: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # hashes, for each suspect
    engagement: Engagement = field(default_factory=Engagement)
    descriptions: Descriptions | None = None
    suspect_descriptions: Mapping[str, str] = field(default_factory=dict)
    origins: Mapping[str, Origin] = field(default_factory=dict)  # of the suspects
    registration: Registration | None = None
    cost: Cost = Cost()
    recording: Recording | None = None
    seal: Seal = field(default_factory=Seal)

    @property
    def suspects_not_run(self) -> list[str]:
        judged = {finding.suspect for finding in self.ownership}
        return [name for name in self.expected if name not in judged]

    @property
    def checks_not_run(self) -> list[str]:
        done = {check.name for check in self.checks}
        return [name for name in self.asked_checks if name not in done]

    @property
    def complete(self) -> bool:
        return not (self.problem or self.suspects_not_run or self.checks_not_run)

    @property
    def severity(self) -> Severity | None:
        """Of what the target leaks."""
        return severity(self.privacy, self.checks) if self.privacy else None

    @property
    def false_accusations(self) -> float:
        """The most `derived` verdicts to expect, on average, if every suspect is honest. With screening, the
        chance of any."""
        chances = [f.alpha or 0 for f in self.ownership if f.lineup or f.weights]
        screened = self.settings.get("ownership", {}).get("screening")
        return max(chances, default=0.0) if screened else math.fsum(chances)

    def merged(self, later: Report) -> Report:
        """Two parts of one audit, from one process or from two, in the order that they were asked for."""
        expected = {**self.expected, **later.expected}
        asked = tuple(dict.fromkeys(self.asked_checks + later.asked_checks))
        place = {name: index for index, name in enumerate(expected)}
        privacy = _filled(later.privacy, self.privacy)
        if privacy:
            privacy = replace(
                privacy,
                checks=_in_order(privacy.checks, asked),
                not_checked=tuple(sorted(privacy.not_checked)),
            )
        findings = {(f.suspect, f.digest): f for f in self.ownership + later.ownership}
        recording = self.recording or later.recording
        if self.recording and later.recording:
            recording = self.recording.merged(later.recording)
        return replace(
            self,
            expected=expected,
            asked_checks=asked,
            ownership=tuple(sorted(findings.values(), key=lambda finding: place[finding.suspect])),
            checks=_in_order(self.checks + later.checks, asked),
            privacy=privacy,
            problem=self.problem or later.problem,
            hashes=self.hashes or later.hashes,
            settings=self.settings or later.settings,
            versions=self.versions or later.versions,
            suspect_code={**self.suspect_code, **later.suspect_code},
            descriptions=self.descriptions or later.descriptions,
            suspect_descriptions={**self.suspect_descriptions, **later.suspect_descriptions},
            origins={**self.origins, **later.origins},
            registration=self.registration or later.registration,
            cost=self.cost + later.cost,
            recording=recording,
        )

    def to_json(self) -> str:
        record = {
            "format": FORMAT,
            "name": self.name,
            "task": self.task or None,
            "created": self.created,
            "report": self.engagement,
            "descriptions": self.descriptions,
            "complete": self.complete,
            "problem": self.problem,
            "not_run": {"ownership": self.suspects_not_run, "privacy": self.checks_not_run},
            "ownership": [
                {
                    **dataclasses.asdict(finding),
                    "expect": self.expected[finding.suspect],
                    "description": self.suspect_descriptions.get(finding.suspect),
                    **vars(self.origins.get(finding.suspect, Origin())),
                    "code": self.suspect_code.get(finding.suspect, {}),
                }
                for finding in self.ownership
            ],
            "expected_false_accusations": self.false_accusations,
            "privacy": self.privacy and {**vars(self.privacy), "severity": self.severity},
            "privacy_checks": self.checks,
            "cost": self.cost,
            "hashes": self.hashes,
            "settings": self.settings,
            "versions": self.versions,
            "registration": self.registration,
            "evidence": self.seal,
        }
        return json.dumps(plain(record), indent=2, allow_nan=False) + "\n"


@dataclass(frozen=True, kw_only=True)
class Claims:
    """The part of report.json that a verification reads."""

    format: int
    complete: bool
    ownership: list[dict[str, Any]]
    privacy_checks: list[Any]
    hashes: dict[str, str]
    settings: dict[str, Any]
    versions: dict[str, str]
    registration: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        for entry in self.ownership:
            names = (entry.get("suspect"), entry.get("verdict"), entry.get("digest") or "")
            if not all(isinstance(name, str) for name in names):
                raise ValueError("a finding has no suspect or no verdict")


def _in_order(checks: tuple[Check, ...], names: tuple[str, ...]) -> tuple[Check, ...]:
    latest = {check.name: check for check in checks}
    return tuple(latest[name] for name in names if name in latest)


def _filled(record: Any, other: Any) -> Any:
    """`record`, with what only `other` has computed."""
    if record is None or (other and not record):
        return other
    if not other:
        return record
    if isinstance(record, tuple) and isinstance(record[0], Check | str):
        return tuple({getattr(item, "name", item): item for item in other + record}.values())
    if not dataclasses.is_dataclass(other):
        return record
    names = [f.name for f in dataclasses.fields(other)]
    return replace(record, **{n: _filled(getattr(record, n), getattr(other, n)) for n in names})


def plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they are null, like anything else that was not computed."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    value = value.item() if hasattr(value, "item") else value  # a NumPy scalar
    return None if isinstance(value, float) and not math.isfinite(value) else value
