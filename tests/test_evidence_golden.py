"""Evidence that was stored in each format opens and verifies today. `golden/make.py` made it."""

import ast
import re
import shutil
from pathlib import Path

import pytest
from scipy.special import expit

from gnnguard_audit.evidence import format1
from tests.evidence_support import GOLDEN, change_bundle, change_report, golden, lines, seal, verify
from tests.projects import report_of, run_pytest, verdicts_of

FORMATS = sorted(path.name.partition(".")[0] for path in GOLDEN.glob("format-*.tar.xz"))
TASKS = ("nodes", "links", "graphs", "pairs")
AUDITS = (*TASKS, "no-recipe", "seed-42", "stages")


@pytest.fixture(params=FORMATS)
def stored(request, tmp_path_factory):
    return golden(tmp_path_factory, request.param)


@pytest.fixture
def first(tmp_path_factory):
    return golden(tmp_path_factory)


def copied(stored, name, folder):
    """An audit's report, and its bundle beside it."""
    (bundle,) = stored.glob(f"gnnguard-evidence/{name}-*")
    return shutil.copytree(stored / "reports" / name, folder / name), Path(shutil.copy(bundle, folder))


@pytest.mark.parametrize("name", AUDITS)
def test_stored_verdicts_are_recomputed(stored, name):
    key, bundles = stored / "auditor.key.pub", stored / "gnnguard-evidence"
    ran = verify(stored / "reports" / name, "--key", key, "--bundle", bundles)
    assert ran.status == 0, ran.output
    passed = lines(ran, "ok")
    assert {"signature", "record"} <= passed.keys()
    for suspect, verdict in verdicts_of(stored, name).items():
        if suspect != "lost":
            assert re.fullmatch(rf"{verdict}.*, recomputed from the bundle\.", passed[f"suspect {suspect}"])
    assert ("tightened" in ran.output) == (stored.name == "format-1")


def test_format_1_has_every_verdict(first):
    found = {name: verdicts_of(first, name) for name in AUDITS}
    assert [found[name]["thief"] for name in AUDITS] == [
        *["derived"] * 4,
        "suspected",
        "inconclusive",
        "derived",
    ]
    assert {verdicts["rival"] for verdicts in found.values()} == {"no-evidence"}


@pytest.mark.parametrize("name", TASKS)
def test_a_stored_fingerprint_is_used(stored, name, tmp_path):
    """With no recipe, which spares the twins, and a seed that would build another fingerprint."""
    shutil.copytree(stored / name, tmp_path / name)
    shutil.copy(stored / "owner.py", tmp_path)
    content = Path(shutil.copy(stored / f"{name}.fingerprint", tmp_path)).read_bytes()
    spec = re.sub(
        r"(?m)^(seed|train|training|private_recipe) = .*", "", (stored / f"{name}.audit.toml").read_text()
    )
    with_thief = "[[suspects]]".join(spec.split("[[suspects]]")[:2])
    (tmp_path / "again.audit.toml").write_text(f"seed = 8462093175508213467\n{with_thief}")
    ran = run_pytest(tmp_path)
    then, now = (report["ownership"][0] for report in (report_of(stored, name), report_of(tmp_path, "again")))
    assert now["univerifier"], ran.output
    then, now = then["univerifier"], now["univerifier"]
    assert now["score"] == pytest.approx(then["score"], abs=1e-4)
    for side in ("pirate", "independent"):
        scores = then.get(f"{side}_scores") or expit(then[f"{side}_log_odds"])
        assert expit(now[f"{side}_log_odds"]) == pytest.approx(scores, abs=1e-4)
    assert (tmp_path / f"{name}.fingerprint").read_bytes() == content


@pytest.mark.parametrize(
    ("change", "key"),
    [
        (lambda entry: entry.update(verdict="derived"), "verdict"),
        (lambda entry: entry.update(p_value=entry["p_value"] - 1e-9), "p_value"),
        (lambda entry: entry.update(queries=1), "queries"),
        (lambda entry: entry["lineup"]["twin_scores"].reverse(), "lineup.twin_scores[0]"),
        (lambda entry: entry["univerifier"].update(threshold=0.01), "univerifier.threshold"),
        (lambda entry: entry["performance"].update(suspect=0.01), "performance.suspect"),
        (lambda entry: entry["power"][0]["caught"].update(total=99), "power[0].caught.total"),
        (lambda entry: entry["conditions"][0].update(passed=False), "conditions[0].passed"),
        (lambda entry: entry["health"].pop(), "health"),
    ],
)
def test_an_altered_finding_fails(stored, tmp_path, change, key):
    report, bundle = copied(stored, "graphs", tmp_path)
    change_report(report, lambda table: change(table["ownership"][1]))
    seal(report, bundle)
    ran = verify(report, "--bundle", bundle)
    assert (ran.status, list(lines(ran, "FAILED"))) == (1, ["suspect rival"])
    assert f"differs: {key} is" in ran.output


def test_altered_answers_fail(stored, tmp_path):
    report, bundle = copied(stored, "pairs", tmp_path)
    whole = bundle.read_bytes()
    bundle.write_bytes(whole[:-9000] + bytes([whole[-9000] ^ 1]) + whole[-8999:])
    assert list(lines(verify(report), "FAILED")) == [bundle.name]
    bundle.write_bytes(whole)
    change_bundle(bundle, "answers/0.safetensors", lambda answers: answers["graph"].square_())
    seal(report, bundle)
    assert list(lines(verify(report), "FAILED")) == ["suspect thief"]


def test_a_report_and_its_bundle_have_one_format(first, tmp_path):
    report, bundle = copied(first, "no-recipe", tmp_path)
    change_report(report, lambda table: table.update(format=2))
    seal(report, bundle)
    assert "has format 1, and report.json has format 2" in lines(verify(report), "FAILED")[bundle.name]


@pytest.mark.parametrize(
    ("verdicts", "privacy", "rules"),
    [
        (["derived"], None, ["accusation"]),
        (["no-evidence"], {"max_auc": None}, ["`no-evidence`"]),
        ([], {"max_auc": 0.99}, ["privacy limit"]),
        (["inconclusive"], {"models": 8}, []),
    ],
)
def test_tightened_rules_are_named_where_they_bear_on_the_report(first, tmp_path, verdicts, privacy, rules):
    def keep(table):
        table["ownership"] = [entry for entry in table["ownership"] if entry["verdict"] in verdicts]
        table["settings"]["privacy"] = privacy

    report = shutil.copytree(first / "reports/nodes", tmp_path / "nodes")
    change_report(report, keep)
    seal(report, None)
    ran = verify(report)
    assert (ran.status, re.findall("accusation|`no-evidence`|privacy limit", ran.output)) == (0, rules)


def test_retraining_format_1_names_the_release_to_use(first):
    assert "private_recipe" in (first / "links.audit.toml").read_text()
    ran = verify(first / "reports/links", "--retrain", first / "links.audit.toml")
    assert (ran.status, list(lines(ran, "FAILED"))) == (1, ["--retrain"])
    assert "gnnguard-audit 0.1.0" in lines(ran, "FAILED")["--retrain"]


def test_frozen_scoring_imports_nothing_else_of_the_package():
    nodes = [
        node
        for file in Path(format1.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
    ]
    names = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    names |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    own = {name.rpartition(".")[0] for name in names if name.startswith("gnnguard_audit")}
    assert own == {format1.__name__}
