"""The `gnnguard` fixture, beyond the example that the docs' tests run."""

import re
import shutil
import sys

import pytest

from gnnguard_audit.evidence.provenance import seed_hash
from gnnguard_audit.settings.secrets_file import SecretsFile
from tests.projects import SECRET_SEED, report_of, run_pytest, verdicts_of

TESTS = """
import pytest, torch
from torch_geometric.nn.models import GCN
from gnnguard_audit import AuditError
from gnnguard_audit.data.generated import node_graph

DATA = node_graph(300, features=100)

def begin(gnnguard, seed=1, **changes):
    torch.manual_seed(seed)
    arguments = dict(task="Node Classification", data=DATA, target=GCN(100, 8, 2, 5))
    return gnnguard.audit("memory", **arguments | changes)

def test_missing(gnnguard):
    begin(gnnguard).assert_verdict("lost", "lost.onnx")

def test_same_target(gnnguard):
    assert begin(gnnguard).judge("gone", "gone.onnx").verdict == "inconclusive"

def test_other_target(gnnguard):
    begin(gnnguard, seed=2).assert_verdict("absent", "absent.onnx", expect="Inconclusive")

def test_a_function_is_sent_nothing_until_the_probe_data_is_chosen(gnnguard):
    sent = []
    with pytest.raises(AuditError, match="ownership.probe_data: .* would be sent the owner's data"):
        begin(gnnguard).judge("service", lambda x, edge_index: sent.append(x))
    with pytest.raises(pytest.fail.Exception, match="ownership.probe_data"):
        begin(gnnguard).assert_verdict("service", begin, expect="inconclusive")
    assert sent == []

def test_mistakes(gnnguard):
    with pytest.raises(AuditError, match="(?s)architecture.*Did you mean `alpha`"):
        begin(gnnguard, ownership={"alfa": 0.1}, build=GCN, architecture={"kind": "gcn"})
    with pytest.raises(AuditError, match="no privacy settings"):
        begin(gnnguard).assert_private()
    with pytest.raises(AuditError, match="Did you mean `derived`"):
        begin(gnnguard).judge("a", "a.onnx", expect="derive")
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    (folder / "test_in_memory.py").write_text(TESTS)
    (folder / "gnnguard-secrets.toml").write_text("[targets.memory]\nseed = 2817340956\n")
    return folder, run_pytest(folder, *SECRET_SEED)


def test_outcomes(ran):
    passing = dict.fromkeys(re.findall(r"def (test_\w+)", TESTS), "passed")
    assert ran[1].outcomes() == {**passing, "test_missing": "failed"}
    assert "Report: reports/memory/ownership.html" in ran[1].output


def test_a_report_holds_the_findings_about_one_target_only(ran):
    folder, other = ran[0], f"memory-{ran[0].name}"
    assert verdicts_of(folder, "memory").keys() == {"lost", "gone"}
    assert verdicts_of(folder, other).keys() == {"absent"}
    assert report_of(folder, "memory")["hashes"]["target"] != report_of(folder, other)["hashes"]["target"]


def test_both_seeds_come_from_the_secrets_file(ran):
    settings = report_of(ran[0], "memory")["settings"]
    assert settings["seed_hash"] == seed_hash(SecretsFile(ran[0]).audit_seed()) != seed_hash(0)
    assert settings["target"]["seed_given"]


def test_a_test_file_that_cannot_be_imported_leaves_no_report(ran, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "test_in_memory")
    folder = shutil.copytree(ran[0], tmp_path / "broken")
    (folder / "test_in_memory.py").write_text("def (")
    output = run_pytest(folder, "-x").output
    assert "memory: this run has written no report" in output
    assert not list(folder.glob("reports/*/report.json"))
    assert (folder / "reports/earlier-runs/memory/1/report.json").exists()


@pytest.mark.parametrize("arguments", [["-k", "same_target"], ["-x"]])
def test_a_run_of_some_tests_does_not_pass_for_a_whole_one(ran, tmp_path, monkeypatch, arguments):
    monkeypatch.delitem(sys.modules, "test_in_memory")
    folder = shutil.copytree(ran[0], tmp_path / "some")
    run_pytest(folder, *arguments)
    assert report_of(ran[0], "memory")["complete"]
    assert report_of(folder, "memory")["problem"] == "Some tests of test_in_memory.py were not run."
