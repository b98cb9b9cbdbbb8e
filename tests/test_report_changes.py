"""The index says what changed since the last whole report."""

import shutil
from dataclasses import replace

import pytest

from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.ownership import OwnershipFinding
from gnnguard_audit.report.changes import since_last
from gnnguard_audit.report.writing import write_index, write_report
from tests import made_up
from tests.evidence_support import golden
from tests.test_report import words

SETTINGS = {"seed_hash": "1", "ownership": {"alpha": 0.01, "queries": None}}


def report(*findings, **changes):
    return made_up.report(*findings, **{"settings": SETTINGS} | changes)


@pytest.fixture
def folder(tmp_path):
    (earlier := tmp_path / "earlier-runs/case/1").mkdir(parents=True)
    findings = (made_up.finding(name, "no-evidence") for name in ("same", "swapped", "dropped", "skipped"))
    write_report(report(*findings, checks=(Check("membership", True, ""),)), earlier, tmp_path)
    return tmp_path / "case"


def test_each_change_is_named(folder):
    now = report(
        made_up.finding("same", "no-evidence"),
        made_up.finding("swapped", digest="0" * 64),
        made_up.finding("<new>", "suspected"),
        checks=(Check("membership", False, ""),),
        hashes={"target": "a" * 64, "data": "other"},
        settings={"seed_hash": "2", "ownership": {"alpha": 0.05, "queries": None}},
    )
    now = replace(now, expected={**now.expected, "skipped": None})
    page = words(write_index({folder: now}, folder.parent).read_text())
    assert page.partition("since the report of 2027-01-01 00:00:00 UTC ")[2].startswith(
        "“swapped” was no-evidence, and is now derived. Its file or code has changed. "
        "“<new>” is a new suspect, and is suspected. "
        "“dropped” was no-evidence, and is no longer audited. "
        "“skipped” was no-evidence, and was not run this time. "
        "The privacy check membership went from “passed or measured” to “failed”. "
        "The data has changed. The audit's seed has changed. ownership.alpha went from 0.01 to 0.05. Written"
    )


def test_a_rerun_has_changed_nothing(folder):
    findings = (made_up.finding(name, "no-evidence") for name in ("same", "swapped", "dropped", "skipped"))
    now = report(*findings, checks=(Check("membership", True, ""),))
    assert "Nothing has changed" in write_index({folder: now}, folder.parent).read_text()


def test_a_suspect_that_was_never_opened_is_not_said_to_have_changed(folder):
    changes = since_last(report(OwnershipFinding(suspect="same", verdict="inconclusive", reason="")), folder)
    assert changes.findings[0] == "“same” was no-evidence, and is now inconclusive."


def test_a_damaged_report_is_not_compared(folder):
    path = folder.parent / "earlier-runs/case/1/report.json"
    path.write_text(path.read_text().replace('"privacy_checks"', '"lost"'))
    assert since_last(report(made_up.finding()), folder) is None


def test_the_verdicts_of_an_earlier_format_are_compared(tmp_path, tmp_path_factory):
    old = sorted(golden(tmp_path_factory).glob("**/report.json"))[0]
    shutil.copytree(old.parent, tmp_path / "earlier-runs/case/1")
    changes = since_last(report(made_up.finding()), tmp_path / "case")
    assert any(line.endswith("is no longer audited.") for line in changes.findings)
    assert "an earlier format" in changes.inputs[0]
