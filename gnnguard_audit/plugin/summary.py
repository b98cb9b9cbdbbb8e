"""The table that ends a run."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gnnguard_audit.findings.ownership import OwnershipFinding
from gnnguard_audit.findings.report import Report
from gnnguard_audit.plugin.progress import duration
from gnnguard_audit.report.earlier import last_whole

_COLOURS = {"derived": "red", "failed": "red", "no-evidence": "green", "passed": "green"}
_OUTCOMES = {True: "passed", False: "failed", None: "skipped"}


def summarize(
    terminal: Any,
    reports: Mapping[Path, Report | None],
    index: Path | None,
    evidence: Path,
    errors: Sequence[str],
    shown: Callable[[Path], Path],
) -> None:
    """`reports` has None for a folder whose report was set aside, and got no new one."""
    terminal.section("audits")
    for folder, report in reports.items():
        if report:
            _findings(terminal, report, shown(folder), shown(evidence))
        else:
            terminal.line(f"{folder.name}: this run has written no report", bold=True, yellow=True)
        for kept in last_whole(folder):
            terminal.line(f"  The {kept.label} is kept in {shown(kept.folder)}")
    if index:
        terminal.line(f"Open {shown(index)}")
    for error in errors:
        terminal.line(error, red=True)


def _findings(terminal: Any, report: Report, folder: Path, evidence: Path) -> None:
    cost = report.cost
    spent = f" ({cost.models_trained} models trained, {duration(cost.seconds)})" if cost.seconds else ""
    terminal.line(f"{report.name}: {folder}{spent}", bold=True)
    if report.problem:
        terminal.line(f"  not complete. {report.problem}".replace("\n", "\n  "), yellow=True)
    rows = _rows(report) if cost.seconds or not report.problem else []
    width = max((len(name) for name, _, _ in rows), default=0)
    room = max(terminal.config.get_terminal_writer().fullwidth - width - 20, 40)
    colours = _COLOURS | ({"passed": "yellow"} if report.severity and report.severity.large else {})
    for name, outcome, detail in rows:
        terminal.write(f"  {name:{width}}  ")
        terminal.write(f"{outcome:12}", **{colours.get(outcome, "yellow"): True})
        lines = textwrap.wrap(detail, room, break_long_words=False, break_on_hyphens=False)
        terminal.write("  " + f"\n{' ' * (width + 18)}".join(lines) + "\n")
    if (severity := report.severity) and severity.risks:
        terminal.line(
            f"  Privacy severity: {severity.level}",
            red=severity.level == "high",
            yellow=severity.level == "moderate",
        )
    if bundle := report.seal.bundle:
        terminal.line(f"  Keep its confidential bundle, {evidence / bundle.name}")


def _explained_by_p(finding: OwnershipFinding) -> bool:
    return finding.verdict in ("derived", "no-evidence") and finding.p_value is not None


def _rows(report: Report) -> list[tuple[str, str, str]]:
    return [
        *(
            (f.suspect, f.verdict, f"p = {f.p_value:.3g}" if _explained_by_p(f) else f.reason)
            for f in report.ownership
        ),
        *((name, "not run", "") for name in report.suspects_not_run),
        *((check.name, _OUTCOMES[check.passed], check.detail) for check in report.checks),
        *((name, "not run", "") for name in report.checks_not_run),
    ]
