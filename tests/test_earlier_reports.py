"""No run destroys the report of an earlier one, or lets it pass for its own."""

import errno
import shutil

import pytest

from gnnguard_audit.audit import Audit
from gnnguard_audit.cli import main
from gnnguard_audit.evidence import keys
from gnnguard_audit.report import writing
from gnnguard_audit.starter.models import make_models
from tests.projects import TINY, report_of, run_pytest
from tests.test_plugin import OWNER, SPEC, edit

KEPT = "reports/earlier-runs/case/1"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("signed")
    (folder / "owner.py").write_text(OWNER)
    (folder / "case.audit.toml").write_text(SPEC + TINY)
    (folder / "pytest.ini").write_text("[pytest]\ngnnguard_evidence = none\n")
    make_models(folder / "case.audit.toml")
    keys.generate(folder / "auditor.key")
    run_pytest(folder, "--gnnguard-key", "auditor.key")
    assert report_of(folder, "case")["complete"]
    return folder


@pytest.fixture
def project(first, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(first, tmp_path / "project"))
    return tmp_path / "project"


def assert_kept(project, output=None):
    """The signed report is whole, and is named as an earlier run's."""
    assert main(["verify", KEPT, "--key", "auditor.key.pub"]) == 0
    elsewhere = (project / "reports/index.html").read_text().partition("Not from this run")[2]
    assert "earlier-runs/case/1</a> holds the last whole signed report of an earlier run" in elsewhere
    if output is not None:
        assert any("signed report of an earlier" in line and KEPT in line for line in output.splitlines())


def assert_no_report(project):
    assert [path.name for path in (project / "reports/case").iterdir()] == [".source"]
    assert "This run has written no report" in (project / "reports/index.html").read_text()
    assert main(["verify", "reports"]) == 1


def test_the_last_whole_and_the_last_signed_report_outlast_any_runs(project):
    for arguments in (["-k", "rival"], ["-x"]):
        assert_kept(project, run_pytest(project, *arguments).output)
        assert not report_of(project, "case")["complete"]
    run_pytest(project)
    (project / "target.safetensors").unlink()
    run_pytest(project)
    edit(project, "alpha", "alfa")
    output = run_pytest(project).output
    assert_kept(project, output)
    assert [line[-1] for line in output.splitlines() if "is kept in" in line] == ["4", "1"]
    assert "is not valid" in report_of(project, "case")["problem"]
    assert main(["verify", "reports"]) == main(["verify", "reports/earlier-runs/case"]) == 0


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_report_that_is_cut_short_is_not_put_in_place(project, monkeypatch, error):
    def stopped(report):
        raise error

    monkeypatch.setattr(writing, "ownership_page", stopped)
    ran = run_pytest(project, "-k", "rival")
    assert ran.status != 0
    assert "case: this run has written no report" in ran.output
    assert_kept(project, ran.output)
    assert_no_report(project)


@pytest.mark.parametrize(("owner", "step"), [(Audit, "judge_file"), (writing, "write_manifest")])
def test_a_kill_leaves_no_report_and_the_next_run_recovers(project, tmp_path, monkeypatch, owner, step):
    killed, work = tmp_path / "killed", getattr(owner, step)
    with monkeypatch.context() as patch:  # a copy at that moment is what a kill would leave
        patch.setattr(owner, step, lambda *arguments: shutil.copytree(project, killed) and work(*arguments))
        run_pytest(project, "-k", "rival")
    monkeypatch.chdir(killed)
    assert_kept(killed)
    assert_no_report(killed)
    assert_kept(killed, run_pytest(killed, "-k", "rival").output)
    assert main(["verify", "reports"]) == 0


@pytest.mark.parametrize(
    "conftest",
    [
        "def pytest_itemcollected(item): item.add_marker('skip')",
        "def pytest_collect_file(): raise OSError('the folder cannot be collected')",
    ],
)
def test_an_audit_that_cannot_begin_leaves_no_report(project, conftest):
    (project / "conftest.py").write_text(conftest)
    assert_kept(project, run_pytest(project).output)
    assert_no_report(project)


def test_a_typo_counts_where_pytest_gives_up_before_any_test(project):
    edit(project, "alpha", "alfa")
    assert_kept(project, run_pytest(project, "case.audit.toml::ownership[rival]").output)
    assert "is not valid" in report_of(project, "case")["problem"]


def test_the_users_own_files_stay_in_a_reports_folder(project):
    (project / "reports/case/notes.txt").write_text("mine")
    assert_kept(project, run_pytest(project, "-k", "rival").output)
    assert report_of(project, "case")["not_run"]["ownership"] == ["thief"]
    (project / "reports/case/notes.txt").unlink()
    assert main(["verify", "reports"]) == 0
