"""A rerun takes its findings from the cache, and only while nothing that they follow from has changed."""

import shutil
import weakref
from contextlib import closing, suppress
from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file

from gnnguard_audit.audit import Audit, Request
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.evidence.store import Store
from gnnguard_audit.ownership.record import Matched, serves
from gnnguard_audit.ownership.suspects import OwnershipAudit
from gnnguard_audit.privacy.checks import PrivacyAudit
from gnnguard_audit.rerun import inputs
from gnnguard_audit.rerun.charts import kept_chart
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.spec import read_spec
from tests.pool.support import write

OWNER = """
import os, pathlib, torch
from torch_geometric.data import Data

def load():
    x, place = torch.randn(60, 4, generator=torch.Generator().manual_seed(0)), torch.arange(60)
    x, edges = x + float(pathlib.Path("shift.txt").read_text()), torch.stack([place, place.roll(1)])
    return Data(x, edges, y=(x[:, 0] > 0).long(), train_mask=place < 30, test_mask=place >= 30)

class Net(torch.nn.Linear):
    def forward(self, x, edge_index):
        return super().forward(x) + float(os.environ.get("OWNER_BIAS", 0))

def build():
    return Net(4, 2)

def train(model, data):
    model.weight.data += float(pathlib.Path("rate.txt").read_text()) * torch.eye(2, 4)

def serve(x, edge_index):
    return x[:, :2]
"""
SPEC = """
task = "node-classification"
seed = 11
data.load = "owner.py:load"
privacy = { models = 8 }
target = { file = "target.safetensors", build = "owner.py:build", train = "owner.py:train" }
suspects = [
    { name = "rival", file = "rival.safetensors", build = "rival.py:build" },
    { name = "vendor", service = "owner.py:serve" },
]

[ownership]
alpha = 0.25
pirates = 8
independents = 8
steps = 0
probe_data = "real"
fingerprint = "kept.fingerprint"
"""


class Worked(Exception):
    """In the place of the work that a rerun may skip."""


def audit_in(folder):
    request = Request.of(read_spec(folder / "case.audit.toml"), "case", folder)
    store = Store(folder / "evidence", "run")
    store.close()
    return Audit(request, Runtime(cache=folder / "cache", workers=1), store=store)


def save_model(path, bias):
    save_file({"weight": torch.eye(2, 4).flip(0), "bias": torch.full((2,), bias)}, path)


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A folder after its first run, that run's report, and what is left of all that it held."""
    folder = tmp_path_factory.mktemp("rerun")
    files = {"owner.py": OWNER, "rival.py": OWNER, "case.audit.toml": SPEC, "shift.txt": "0", "rate.txt": "1"}
    write(folder, files)
    save_model(folder / "target.safetensors", 0.0)
    save_model(folder / "rival.safetensors", 1.0)
    with closing(audit := audit_in(folder)):
        for source in audit.request.sources:
            audit.judge_file(source)
        audit.check("recipe")
        dataset = audit.open().dataset
        held = [weakref.ref(part) for part in (dataset, dataset.graph, dataset.source.x, audit._ownership)]
        del dataset
    return folder, audit.report, [part() for part in held]


@pytest.fixture
def project(first, tmp_path, monkeypatch):
    def work(*_):
        raise Worked

    monkeypatch.setattr(OwnershipAudit, "judge", work)
    monkeypatch.setattr(PrivacyAudit, "check", work)
    return shutil.copytree(first[0], tmp_path / "project")


def kept(folder):
    """The tests that need no work."""
    with closing(audit := audit_in(folder)):
        tests = {s.name: lambda s=s: audit.judge_file(s) for s in audit.request.sources}
        found = set()
        for name, test in (tests | {"recipe": lambda: audit.check("recipe")}).items():
            with suppress(Worked):
                test()
                found.add(name)
    return found


def test_a_closed_audit_holds_nothing(first):
    assert first[2] == [None] * 4


def test_a_rerun_has_the_same_findings_and_evidence_and_asks_a_service_again(first, project):
    assert kept(project) == {"rival", "recipe"}
    with closing(audit := audit_in(project)):
        assert audit.judge_file(audit.request.sources[0]) == first[1].ownership[0]
        assert audit.check("recipe") == first[1].checks[0]
    recording = audit.report.recording
    assert audit.report.privacy == first[1].privacy
    assert recording.groups.items() <= first[1].recording.groups.items()
    assert all(
        map(audit.store.has, [*recording.groups.values(), *(s.answers for s in recording.suspects.values())])
    )


@pytest.mark.parametrize(
    ("change", "left"),
    [
        (lambda folder, _: edit(folder / "shift.txt", "0", "0.1"), set()),
        (lambda folder, _: edit(folder / "rate.txt", "1", "2"), set()),
        (lambda folder, _: edit(folder / "owner.py", "+= float", "-= float"), set()),
        (lambda folder, _: edit(folder / "case.audit.toml", "seed = 11", "seed = 12"), set()),
        (lambda folder, _: edit(folder / "case.audit.toml", ':train"', ':train", seed = 5839201746'), set()),
        (lambda folder, _: edit(folder / "case.audit.toml", "0.25", "0.2"), set()),
        (lambda folder, _: save_model(folder / "target.safetensors", 0.5), set()),
        (lambda _, patch: patch.setenv("OWNER_BIAS", "1"), set()),
        (lambda _, patch: patch.setattr(inputs, "software", lambda: "another"), set()),
        (lambda folder, _: save_model(folder / "rival.safetensors", 2.0), {"recipe"}),
        (lambda folder, _: edit(folder / "rival.py", "Net(4, 2)", "Net(4, 2, True)"), {"recipe"}),
        (lambda folder, _: (folder / "kept.fingerprint").unlink(), {"recipe"}),
    ],
)
def test_no_change_goes_unseen(project, monkeypatch, change, left):
    change(project, monkeypatch)
    assert kept(project) == left


def test_another_version_of_any_library_is_other_software(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (installed := tmp_path / "library-1.0.dist-info").mkdir()
    before = inputs.software.__wrapped__()
    installed.rename(tmp_path / "library-1.1.dist-info")
    assert inputs.software.__wrapped__() != before


def test_a_chart_is_drawn_again_only_for_other_numbers(first, project):
    with closing(audit := audit_in(project)):
        cache, finding, drawn = audit.open().pool.cache, first[1].ownership[0], []
    for each in (finding, finding, replace(finding, p_value=0.123)):
        assert kept_chart(cache, "lineup", ([each],), lambda: drawn.append(1) or "<svg/>") == "<svg/>"
    assert len(drawn) == 2


def test_a_name_that_holds_the_owners_seed_is_refused_without_it(project):
    edit(
        project / "case.audit.toml", 'train = "owner.py:train"', 'train = "owner.py:train", seed = 1862049375'
    )
    edit(project / "case.audit.toml", 'name = "rival"', 'name = "run-1862049375"')
    with pytest.raises(AuditError, match="run-<seed>: this name holds the owner's secret seed"):
        audit_in(project)


def test_who_audits_and_where_a_suspect_came_from_retrain_nothing(project):
    edit(project / "case.audit.toml", "seed = 11", 'seed = 11\nreport.auditor = "Example Ltd"')
    edit(project / "case.audit.toml", 'name = "rival"', 'name = "rival", obtained_on = 2026-12-03')
    assert kept(project) == {"rival", "recipe"}


def test_a_kept_finding_leaves_out_the_groups_of_other_suspects():
    own, other = (str(Matched(letter * 64, "replay", 21)) for letter in "ab")
    assert [serves(name, "a" * 64) for name in (own, other, "twins-1-21")] == [True, False, True]
    assert not serves(own, None)
