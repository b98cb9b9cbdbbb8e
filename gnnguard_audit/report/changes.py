"""What differs between a report and the last whole one of the same audit."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gnnguard_audit.evidence.report_files import REPORT
from gnnguard_audit.findings.report import Report
from gnnguard_audit.report.earlier import Earlier, last_whole

Json = Mapping[str, Any]  # as report.json holds it, in any format
_INPUTS = {
    "target": "The target",
    "data": "The data",
    "build": "The code that builds the model",
    "train": "The code that trains the model",
}
_OUTCOMES = {True: "passed or measured", False: "failed", None: "not checked"}


@dataclass(frozen=True)
class Changes:
    since: Earlier
    findings: tuple[str, ...]
    inputs: tuple[str, ...]


def since_last(report: Report, folder: Path) -> Changes | None:
    """None where there is nothing to compare: no earlier report that can be read, or no work in this run."""
    if not (report.hashes and (earlier := last_whole(folder))):
        return None
    now = json.loads(report.to_json())
    try:
        then = json.loads((earlier[0].folder / REPORT).read_bytes())
        findings = (*_of_suspects(then, now), *_of_privacy(then, now))
        return Changes(earlier[0], findings, tuple(_of_inputs(then, now)))
    except OSError, ValueError, LookupError, TypeError, AttributeError:  # it was damaged
        return None


def _of_suspects(then: Json, now: Json) -> Iterator[str]:
    old, new = ({each["suspect"]: each for each in report["ownership"]} for report in (then, now))
    for name, finding in new.items():
        verdict = finding["verdict"]
        if name not in old:
            yield f"“{name}” is a new suspect, and is {verdict}."
            continue
        # A suspect that could not be opened has no hashes.
        same_model = all(
            old[name][key] == finding[key] for key in ("digest", "code") if old[name][key] and finding[key]
        )
        if old[name]["verdict"] != verdict:
            cause = "" if same_model else " Its file or code has changed."
            yield f"“{name}” was {old[name]['verdict']}, and is now {verdict}.{cause}"
        elif not same_model:
            yield f"“{name}” is still {verdict}, though its file or code has changed."
    for name, finding in old.items():
        if name not in new:
            absent = (
                "was not run this time" if name in now["not_run"]["ownership"] else "is no longer audited"
            )
            yield f"“{name}” was {finding['verdict']}, and {absent}."


def _of_privacy(then: Json, now: Json) -> Iterator[str]:
    old, new = ({c["name"]: _OUTCOMES[c["passed"]] for c in r["privacy_checks"]} for r in (then, now))
    for name in old | new:
        before, after = old.get(name, "not run"), new.get(name, "not run")
        if before != after:
            yield f"The privacy check {name} went from “{before}” to “{after}”."
    was, level = (((r["privacy"] or {}).get("severity") or {}).get("level") for r in (then, now))
    if was and level and was != level:
        yield f"The privacy severity went from {was} to {level}."


def _of_inputs(then: Json, now: Json) -> Iterator[str]:
    if then["format"] != now["format"]:  # another release may hash the same inputs in another way
        yield "That report has an earlier format, so its inputs and settings were not compared."
        return
    for key, name in _INPUTS.items():
        if then["hashes"].get(key) != now["hashes"].get(key):
            yield f"{name} has changed."
    if then["registration"] != now["registration"]:
        yield (
            "The registration record has changed."
            if now["registration"]
            else "The target is no longer on record."
        )
    if then["settings"]["seed_hash"] != now["settings"]["seed_hash"]:
        yield "The audit's seed has changed."
    for table in ("target", "ownership", "privacy"):
        old, new = (report["settings"].get(table) or {} for report in (then, now))
        for key in old:
            if key in new and old[key] != new[key]:
                yield f"`{table}.{key}` went from {_shown(old[key])} to {_shown(new[key])}."
    for name, version in now["versions"].items():
        if then["versions"].get(name, version) != version:
            yield f"{name} went from {then['versions'][name]} to {version}."


def _shown(value: Any) -> str:
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)
