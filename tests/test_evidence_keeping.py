"""How pytest writes and keeps the evidence of a run."""

import shutil
import zipfile

import pytest

from gnnguard_audit.evidence.store import Store
from tests.evidence_support import change_bundle, lines, verify
from tests.projects import ARGUMENTS, report_of, run_pytest, run_python, verdicts_of
from tests.signed_project import PINNED, REPORT, SIGN, bundles
from tests.signed_project import first as first
from tests.signed_project import project as project


def test_a_later_run_keeps_the_evidence_of_an_earlier_one(project):
    (before,) = bundles()
    run_pytest(project, SIGN)
    assert bundles() == [before]
    shutil.copytree(REPORT, "sent")
    ran = run_pytest(project, "-k", "rival")
    (later,) = set(bundles()) - {before}
    assert str(later) in ran.output
    assert "suspect thief" in lines(verify("sent", "--key", "auditor.key.pub"), "ok")
    ran = verify(REPORT)
    assert (ran.status, [name for name in lines(ran, "ok") if "suspect" in name]) == (0, ["suspect rival"])
    assert "no digital signature" in (REPORT / "ownership.html").read_text()
    assert not [name for name in zipfile.ZipFile(later).namelist() if name.startswith("groups/")]
    change_bundle(before, "groups/target.safetensors", lambda group: group["graph"].neg_())
    assert f"is not the one that {later.name} lists" in verify(REPORT).output
    before.unlink()
    assert f"from {before.name}, which is missing" in lines(verify(REPORT), "FAILED")[later.name]


def test_xdist_writes_the_same_bundle(project):
    (before,) = bundles()
    shutil.rmtree(before.parent)
    ran = run_python(project, "-m", "pytest", *ARGUMENTS, SIGN, "-n", "2")
    assert {path.name for path in before.parent.iterdir()} == {before.name, ".gitignore"}, ran.output
    assert verify(*PINNED).status == 0


def test_audits_in_memory_that_share_a_report_share_its_bundle(tmp_path):
    (tmp_path / "test_two.py").write_text(f"""
import pytest, torch
from torch_geometric.nn.models import GCN
from gnnguard_audit.data.generated import node_graph

TARGET, DATA = GCN(100, 8, 2, 5), node_graph(300, features=100)

def broken(*arguments):
    raise OSError("no {tmp_path}/deep/token.txt")

@pytest.mark.parametrize(("name", "suspect"), [("copy", TARGET), ("service", broken)])
def test_one(gnnguard, name, suspect):
    small = dict(pirates=8, independents=8, steps=1, probe_data="real")
    audit = gnnguard.audit("two", task="node-classification", data=DATA, target=TARGET, ownership=small)
    audit.judge(name, suspect)
""")
    ran = run_pytest(tmp_path)
    assert ran.status == 0, ran.output
    (bundle,) = tmp_path.glob("gnnguard-evidence/*.bundle")
    assert str(tmp_path).encode() not in bundle.read_bytes()
    ran = verify(tmp_path / "reports")
    assert {"suspect copy", "suspect service"} <= lines(ran, "ok").keys(), ran.output


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--gnnguard-key=auditor.key.pub", "not a private key"),
        ("--gnnguard-key=absent.key", "it is missing"),
        ("--gnnguard-key=reports/auditor.key", "it is confidential"),
        ("--gnnguard-evidence=reports/case/secret", "it is confidential"),
    ],
)
def test_a_bad_flag_stops_the_run_before_it_loses_a_report(project, flag, message):
    ran = run_pytest(project, flag)
    assert ran.status != 0
    assert message in ran.output
    assert verify(*PINNED).status == 0


def test_evidence_that_cannot_be_kept_fails_the_run(project, monkeypatch):
    ran = run_pytest(project, "-k", "rival", "--gnnguard-evidence=owner.py")
    assert ran.status != 0
    assert "the evidence cannot be written" in ran.output

    bundle = Store.bundle
    monkeypatch.setattr(Store, "bundle", lambda store, report: store.close() or bundle(store, report))
    ran = run_pytest(project, "-k", "thief")
    assert "Not written in full" in ran.output
    assert verdicts_of(project, "case") == {"thief": "derived"}
    assert report_of(project, "case")["evidence"]["bundle"] is None


def test_no_bundle_is_kept_on_request(project):
    shutil.rmtree("gnnguard-evidence")
    run_pytest(project, "-k", "thief", "--gnnguard-evidence=None")
    assert not [*project.rglob("*.bundle"), *project.glob("gnnguard-evidence"), *project.glob("None")]
    assert "No bundle of recorded answers was kept" in (REPORT / "ownership.html").read_text()
    assert verify(REPORT).status == 0
    assert verify(REPORT, "--retrain", "case.audit.toml").status == 1
