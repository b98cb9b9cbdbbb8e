"""Small real audits, run through pytest as a user runs them."""

import shutil
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from gnnguard_audit.audit import Audit
from gnnguard_audit.findings.report import Cost, Report
from gnnguard_audit.plugin import progress
from gnnguard_audit.plugin.summary import summarize
from gnnguard_audit.starter.models import make_models
from tests import made_up
from tests.browser import assert_sound, chromium
from tests.projects import ARGUMENTS, TINY, report_of, run_pytest, run_python, verdicts_of

SEED = "3094817265"
OWNER = """
from gnnguard_audit.data.generated import node_graph

def load():
    return node_graph(300, features=100)
"""
MODEL = 'architecture = { kind = "gcn", hidden = 16 }'
SPEC = f"""
task = "node-classification"
[data]
load = "owner.py:load"
[target]
file = "target.safetensors"
{MODEL}
training = {{ epochs = 20, lr = 0.03 }}
seed = {SEED}
[[suspects]]
name = "thief"
file = "pruned.safetensors"
{MODEL}
[[suspects]]
name = "rival"
file = "twin.safetensors"
{MODEL}
"""
LOST = '[[suspects]]\nname = "lost"\nfile = "lost.onnx"\n'
WHOLE = SPEC.replace("[[suspects]]", LOST + "[[suspects]]", 1) + TINY + "[privacy]\n"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A folder after its first run, and that run."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "owner.py").write_text(OWNER)
    (folder / "case.audit.toml").write_text(SPEC)
    make_models(folder / "case.audit.toml")
    (folder / "case.audit.toml").write_text(WHOLE)
    return folder, run_pytest(folder, "--junitxml=junit.xml")


@pytest.fixture
def project(first, tmp_path):
    """A copy of it, with its cache and its old reports."""
    return shutil.copytree(first[0], tmp_path / "project")


def edit(project, old, new):
    spec = project / "case.audit.toml"
    assert old in spec.read_text()
    spec.write_text(spec.read_text().replace(old, new, 1))


def test_each_suspect_is_a_test_and_a_lost_file_stops_no_other(first):
    folder, ran = first
    assert verdicts_of(folder, "case") == {"lost": "inconclusive", "thief": "derived", "rival": "no-evidence"}
    outcomes = ran.outcomes()
    assert [outcomes[f"ownership[{name}]"] for name in ("lost", "thief", "rival")] == [
        "failed",
        "failed",
        "passed",
    ]
    assert outcomes["privacy[memorization]"] == "passed"
    assert ran.status == pytest.ExitCode.TESTS_FAILED


def test_a_failure_reads_as_a_finding(first):
    output = first[1].output
    assert "thief is derived (p = " in output
    assert "Report: reports/case/ownership.html" in output
    assert "Traceback" not in output
    assert (
        ".py:"
        not in output.partition("= FAILURES =")[2].partition("= audits =")[0].partition("= warnings")[0]
    )
    assert output.index("models to train") < output.index("= FAILURES =")
    table = [line.split()[:2] for line in output.partition("= audits =")[2].splitlines()]
    assert ["thief", "derived"] in table
    assert ["memorization", "measured"] in table


def test_junit_has_the_verdict_and_p_value(first):
    case = ElementTree.parse(first[0] / "junit.xml").find(".//testcase[@name='ownership[thief]']")
    properties = {entry.get("name"): entry.get("value") for entry in case.iter("property")}
    assert properties["verdict"] == "derived"
    assert float(properties["p_value"]) == report_of(first[0], "case")["ownership"][1]["p_value"] <= 0.1


def test_the_report_has_the_record_and_no_secret(first):
    folder = first[0]
    report = report_of(folder, "case")
    assert (report["format"], report["complete"]) == (2, True)
    assert {"score", "threshold", "aruc"} <= report["ownership"][1]["univerifier"].keys()
    assert 0 <= report["privacy"]["memorization"]["rate"] <= 1
    assert {"auc", "tpr_at_1pct_fpr"} <= report["privacy"]["membership"].keys()
    assert report["cost"]["epochs_trained"] > report["cost"]["models_trained"] > 0
    assert report["hashes"].keys() == {"target", "data", "settings"}
    assert "torch" in report["versions"]
    assert "lost.onnx" in report["ownership"][0]["reason"]
    for file in (path for path in (folder / "reports").rglob("*") if path.is_file()):
        assert SEED not in file.read_text()
        assert str(folder.parent) not in file.read_text()


def test_the_real_pages_are_sound_in_a_browser(first):
    with chromium() as browser:
        pages = {page.name: assert_sound(browser, page) for page in (first[0] / "reports").rglob("*.html")}
    assert pages.keys() == {"index.html", "ownership.html", "privacy.html"}


def test_the_summary_cuts_no_sentence_short():
    reason = " ".join(["It could not be asked."] * 30)
    report = Report(name="a", cost=Cost(1), ownership=(made_up.finding("b", "inconclusive", reason=reason),))
    written = []
    terminal = SimpleNamespace(
        config=SimpleNamespace(get_terminal_writer=lambda: SimpleNamespace(fullwidth=80)),
        **dict.fromkeys(("section", "line", "write"), lambda text, **_: written.append(text)),
    )
    summarize(terminal, {Path("a"): report}, None, Path(), [], Path)
    assert reason in " ".join("".join(written).split())


def test_last_failed_runs_from_the_cache_and_says_what_it_left_out(first, project):
    ran = run_pytest(project, "--lf")
    assert ran.outcomes() == {"ownership[lost]": "failed", "ownership[thief]": "failed"}
    report, before = report_of(project, "case"), report_of(first[0], "case")
    assert report["ownership"] == before["ownership"][:2]
    assert (report["cost"]["models_trained"], report["complete"], report["privacy"]) == (0, False, None)
    assert report["not_run"]["ownership"] == ["rival"]
    assert "Nothing was measured" in (project / "reports/case/privacy.html").read_text()


def test_expect_passes_on_that_verdict_alone(project):
    edit(project, 'name = "thief"', 'name = "thief"\nexpect = "derived"')
    edit(project, 'name = "rival"', 'name = "rival"\nexpect = "derived"')
    edit(project, "[privacy]", "")
    ran = run_pytest(project, "-m", "ownership", "-k", "not lost")
    assert ran.outcomes() == {"ownership[thief]": "passed", "ownership[rival]": "failed"}
    assert "and derived was expected" in ran.output
    assert not (project / "reports/case/privacy.html").exists()


def test_a_broken_target_fails_even_where_inconclusive_is_expected(project):
    edit(project, 'name = "lost"', 'name = "lost"\nexpect = "inconclusive"')
    (project / "target.safetensors").unlink()
    ran = run_pytest(project)
    assert set(ran.outcomes().values()) == {"failed"}
    assert set(verdicts_of(project, "case").values()) == {"inconclusive"}
    assert "target.safetensors" in (project / "reports/case/privacy.html").read_text()


def test_ctrl_c_leaves_this_runs_report(project, monkeypatch):
    judge = Audit.judge_file

    def interrupted(audit, source):
        if source.name == "thief":
            raise KeyboardInterrupt
        return judge(audit, source)

    monkeypatch.setattr(Audit, "judge_file", interrupted)
    assert run_pytest(project).status == pytest.ExitCode.INTERRUPTED
    assert verdicts_of(project, "case") == {"lost": "inconclusive"}
    assert "The run was stopped" in (project / "reports/case/ownership.html").read_text()


def test_an_invalid_spec_replaces_its_old_report(project):
    edit(project, "alpha", "alfa")
    edit(project, SEED, f'"{SEED}"')
    ran = run_pytest(project)
    assert ran.status == pytest.ExitCode.INTERRUPTED
    assert "Did you mean `alpha`?" in ran.output
    assert "is not valid" in report_of(project, "case")["problem"]
    assert SEED not in str(report_of(project, "case"))
    assert not list((project / "reports/case").glob("*.html"))


def test_specs_of_one_name_keep_their_own_reports(project):
    (project / "other").mkdir()
    (project / "other/case.audit.toml").write_text(SPEC)
    before = report_of(project, "case")
    assert "Report: reports/case-other/ownership.html" in run_pytest(project, "other").output
    assert report_of(project, "case") == before


def test_flags_beat_ini_keys_and_ini_paths_are_the_inis(project):
    (project / "pytest.ini").write_text("[pytest]\ngnnguard_reports = out\ngnnguard_cache = store\n")
    (project / "sub").mkdir()
    run_pytest(project / "sub", "..", "-k", "lost", "--gnnguard-cache=flagged")
    assert (project / "out/case/report.json").exists()
    assert ((project / "sub/flagged").exists(), (project / "store").exists()) == (True, False)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--gnnguard-workers=0", "Give a whole number"),
        ("--gnnguard-reports=owner.py", "reports cannot be written"),
        ("--gnnguard-device=tpu", "cannot use this device"),
    ],
)
def test_a_bad_flag_is_named(project, flag, message):
    ran = run_pytest(project, flag, "case.audit.toml::ownership[lost]")
    assert ran.status != 0
    assert message in ran.output


def test_xdist_writes_one_whole_report(first, project):
    run_python(project, "-m", "pytest", *ARGUMENTS, "-n", "2")
    report, alone = report_of(project, "case"), report_of(first[0], "case")
    for key in ("complete", "ownership", "privacy", "privacy_checks", "hashes"):
        assert report[key] == alone[key]
    folders = {path.parent.relative_to(project / "reports") for path in project.glob("reports/**/*.json")}
    assert folders == {Path("case"), Path("earlier-runs/case/1")}


@pytest.mark.parametrize(
    ("arguments", "heavy"),
    [(["--collect-only"], {"torch", "numpy"}), (["test_other.py"], {"torch", "numpy", "pydantic", "jinja2"})],
)
def test_collection_and_unrelated_runs_import_and_write_nothing(project, arguments, heavy):
    (project / "test_other.py").write_text("def test_other(): assert 1 + 1 == 2")
    before = report_of(project, "case")
    code = f"import pytest, sys; assert pytest.main({arguments}) == 0; assert not {heavy} & set(sys.modules)"
    ran = run_python(project, "-c", code)
    assert ran.status == 0, ran.output
    assert report_of(project, "case") == before


def test_progress_estimates_from_the_first_jobs_and_keeps_a_log_short(pytestconfig, monkeypatch):
    now, lines = [0.0], []
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])
    shown = progress.TerminalProgress(pytestconfig, "case")
    monkeypatch.setattr(shown, "_write", lambda line, keep: lines.append(line))
    shown.begin("Twins", 100, 90)
    now[0] += 20  # the workers start
    for _ in range(100):
        now[0] += 2
        shown.advance(1)
    shown.end()
    assert lines[:2] == [
        "case: Twins: 90 models to train",
        f"case: Twins [{20 * '-'}] 3%, about 3 min left",
    ]
    assert any(f"[{10 * '#'}" in line for line in lines)
    assert lines[-1] == "case: Twins: done in 4 min"
    assert len(lines) < 10
