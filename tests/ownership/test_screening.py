"""Many suspects under one `alpha`."""

from dataclasses import replace

import pytest
import safetensors.torch
import torch

from gnnguard_audit.core.hashing import generator
from gnnguard_audit.ownership.lineup.ranks import hub_score
from tests.evidence_support import lines, verify
from tests.ownership.support import RECIPE, SEED, builder, suspect
from tests.ownership.test_weights import OWNER
from tests.projects import TINY, report_of, run_pytest
from tests.support import NODE

STOCK = 'architecture = { kind = "gcn", hidden = 32, dropout = 0.3 }\n'
SPEC = f"""task = "{NODE}"
[data]
load = "owner.py:load"
[target]
file = "copy.safetensors"
{STOCK}training = {{ epochs = 30, lr = 0.02, weight_decay = 5e-4 }}
seed = {SEED}
"""
API = """
import pytest, torch
from torch_geometric.nn.models import GCN
from gnnguard_audit import AuditError
from gnnguard_audit.data.generated import node_graph

def test_all_at_once(gnnguard):
    data, target = node_graph(300, features=100), GCN(100, 16, 2, 5)
    small = {"screening": True, "pirates": 8, "independents": 8, "steps": 0}
    audit = gnnguard.audit("api", task="node-classification", data=data, target=target, ownership=small)
    with pytest.raises(AuditError, match="no suspect is judged alone"):
        audit.judge("copy", target)
    found = audit.screen({"copy": target, "lost": "lost.onnx"})
    assert (found["copy"].cause, found["copy"].weights.alpha) == ("common-start", 0.005)
    assert found["lost"].verdict == "inconclusive"
    with pytest.raises(AuditError, match="screened already"):
        audit.screen({"late": target})
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Only one suspect's test is selected."""
    folder = tmp_path_factory.mktemp("screening")
    (folder / "owner.py").write_text(OWNER)
    student = builder(3).student(RECIPE.job(SEED), "gcn")
    jobs = {"copy": RECIPE.job(SEED), **{f"honest{seed}": RECIPE.job(seed) for seed in range(100, 148)}}
    jobs["student"] = replace(
        student, blueprint=RECIPE.blueprint, training=replace(student.training, epochs=600)
    )
    for name, job in jobs.items():
        safetensors.torch.save_file(suspect(job).weights, folder / f"{name}.safetensors")
    suspects = "".join(
        f'[[suspects]]\nname = "{name}"\nfile = "{name}.safetensors"\n{STOCK}' for name in jobs
    )
    (folder / "many.audit.toml").write_text(f"{SPEC}{suspects}{TINY}screening = true\n")
    (folder / "test_api.py").write_text(API)
    return folder, run_pytest(folder, "-k", "honest100 or at_once")


def test_of_fifty_suspects_only_the_thefts_are_accused(folder):
    report = report_of(folder[0], "many")
    assert [entry["suspect"] for entry in report["ownership"] if entry["verdict"] == "derived"] == [
        "copy",
        "student",
    ]
    # Each of these would have been accused on its own.
    assert any(entry["cause"] == "screened" for entry in report["ownership"])
    assert (len(report["ownership"]), report["expected_false_accusations"]) == (50, 0.1)


def test_screened_verdicts_are_recomputed(folder):
    ran = verify(folder[0] / "reports/many", "--bundle", folder[0] / "gnnguard-evidence")
    assert ran.status == 0, ran.output
    assert sum(name.startswith("suspect") for name in lines(ran, "ok")) == 50


def test_the_fixture_screens_all_suspects_in_one_call(folder):
    assert folder[1].outcomes()["test_all_at_once"] == "passed", folder[1].output


def test_a_target_that_many_honest_models_point_to_needs_more_than_their_score():
    honest = torch.randn(112, 101, generator=generator())
    assert hub_score(honest, 0.01) is None
    honest[:8, 0] = 4 + torch.arange(8.0)
    assert hub_score(honest, 0.01) == 11
