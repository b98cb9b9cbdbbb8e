"""A report as its files."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from gnnguard_audit.evidence.keys import Key, public_text
from gnnguard_audit.evidence.manifest import write_manifest
from gnnguard_audit.evidence.report_files import REPORT
from gnnguard_audit.evidence.store import Store
from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.evidence import Seal
from gnnguard_audit.findings.report import Report
from gnnguard_audit.report import suspects
from gnnguard_audit.report.changes import since_last
from gnnguard_audit.report.earlier import last_whole
from gnnguard_audit.report.environment import TEMPLATES
from gnnguard_audit.report.folders import Folders, write_file, writing
from gnnguard_audit.report.gallery import Gallery, Keeper
from gnnguard_audit.report.paths import without_paths

NOT_RUN = "It was not run this time."


def write_report(
    report: Report,
    folder: Path,
    origin: Path,
    store: Store | None = None,
    key: Key | None = None,
    noting_errors: Callable[[], AbstractContextManager[None]] = nullcontext,
    keeper: Keeper | None = None,
) -> Report:
    """Returns the report as it was written: with paths relative to `origin`, or cut to a file's name."""
    report, bundle = without_paths(report, origin), None
    with noting_errors():  # a bundle that cannot be written does not cost the report
        bundle = store.bundle(report) if store and report.recording else None
    report = replace(report, seal=Seal(bundle=bundle, public_key=public_text(key) if key else None))
    write_file(folder / REPORT, report.to_json())
    if report.expected:
        write_file(folder / "ownership.html", ownership_page(report, keeper))
    if report.asked_checks:
        write_file(folder / "privacy.html", privacy_page(report, keeper))
    write_manifest(folder, report.seal, key)
    return report


def write_index(reports: Mapping[Path, Report], root: Path) -> Path:
    """Lists this run's `reports`, and apart from them all the other audits that have a folder."""
    folders = Folders(root)
    with writing(root):
        others = {f.name: (f / REPORT).exists() for f in folders.all() if f not in reports}
        kept = {f.name: last_whole(f) for f in folders.all()}
        page = TEMPLATES.get_template("index.html").render(
            reports={f.name: r for f, r in reports.items()},
            changes={f.name: since_last(r, f) for f, r in reports.items()},
            others=others,
            kept=kept,
            root=root,
        )
        write_file(index := folders.index, page)
    return index


def ownership_page(report: Report, keeper: Keeper | None = None) -> str:
    charts = Gallery("ownership_charts", keeper)
    findings = suspects.gravest_first(report.ownership)
    return TEMPLATES.get_template("ownership.html").render(report=report, findings=findings, charts=charts)


def privacy_page(report: Report, keeper: Keeper | None = None) -> str:
    checks = (*report.checks, *(Check(name, None, NOT_RUN) for name in report.checks_not_run))
    if report.privacy is None:
        return TEMPLATES.get_template("no_privacy.html").render(report=report, checks=checks)
    charts = Gallery("privacy_charts", keeper)
    template = TEMPLATES.get_template("privacy.html")
    return template.render(
        report=report, privacy=report.privacy, severity=report.severity, checks=checks, charts=charts
    )
