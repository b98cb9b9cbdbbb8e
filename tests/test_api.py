"""The `gnnguard` fixture, beyond the example that the docs' tests run."""

import pytest

from tests.projects import report_of, run_pytest, verdicts_of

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
    return folder, run_pytest(folder)


def test_outcomes(ran):
    passing = dict.fromkeys(("test_same_target", "test_other_target", "test_mistakes"), "passed")
    assert ran[1].outcomes() == {"test_missing": "failed", **passing}
    assert "Report: reports/memory/ownership.html" in ran[1].output


def test_a_report_holds_the_findings_about_one_target_only(ran):
    folder, other = ran[0], f"memory-{ran[0].name}"
    assert verdicts_of(folder, "memory").keys() == {"lost", "gone"}
    assert verdicts_of(folder, other).keys() == {"absent"}
    assert report_of(folder, "memory")["hashes"]["target"] != report_of(folder, other)["hashes"]["target"]
