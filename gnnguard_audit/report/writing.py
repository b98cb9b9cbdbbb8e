"""A report as its files."""

from collections.abc import Mapping
from pathlib import Path

from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.report import Report
from gnnguard_audit.report.environment import TEMPLATES
from gnnguard_audit.report.folders import Folders, write_file, writing
from gnnguard_audit.report.paths import without_paths

NOT_RUN = "It was not run this time."


def write_report(report: Report, folder: Path, origin: Path) -> Report:
    """Returns the report as it was written: with paths relative to `origin`, or cut to a file's name."""
    report = without_paths(report, origin)
    with writing(folder):
        write_file(folder / "report.json", report.to_json())
        if report.expected:
            write_file(folder / "ownership.html", ownership_page(report))
        if report.asked_checks:
            write_file(folder / "privacy.html", privacy_page(report))
    return report


def write_index(reports: Mapping[Path, Report], root: Path) -> Path:
    page = TEMPLATES.get_template("index.html").render(reports={f.name: r for f, r in reports.items()})
    with writing(root):
        write_file(index := Folders(root).index, page)
    return index


def ownership_page(report: Report) -> str:
    from gnnguard_audit.report import ownership_charts

    return TEMPLATES.get_template("ownership.html").render(report=report, charts=ownership_charts)


def privacy_page(report: Report) -> str:
    checks = (*report.checks, *(Check(name, None, NOT_RUN) for name in report.checks_not_run))
    if report.privacy is None:
        return TEMPLATES.get_template("no_privacy.html").render(report=report, checks=checks)
    from gnnguard_audit.report import privacy_charts

    template = TEMPLATES.get_template("privacy.html")
    return template.render(report=report, privacy=report.privacy, checks=checks, charts=privacy_charts)
