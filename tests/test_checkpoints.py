"""Checkpoints in their many forms."""

import argparse
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn.utils import prune
from torch_geometric.nn import models

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.models.blueprint import build
from gnnguard_audit.settings.recipe import Architecture
from tests.exports import GCN
from tests.model_files import DATASET, EXPECTED, QUERY, WEIGHTS, answers


def prefixed(prefix):
    return {prefix + name: value for name, value in WEIGHTS.items()}


def pruned():
    module = build(GCN, DATASET)
    module.load_state_dict(WEIGHTS)
    prune.identity(module.convs[0].lin, "weight")
    return module.state_dict()


NOTES = {
    "epoch": 7,
    "best": np.float64(0.8),
    "args": argparse.Namespace(root=Path("data")),
    "loss": np.ones(3),
}
CHECKPOINTS = {
    "a state dict": WEIGHTS,
    "a training checkpoint": {
        "model_state_dict": WEIGHTS,
        "ema": {name: value * 0 for name, value in WEIGHTS.items()},
        "optimizer_state_dict": {"state": {0: {"step": torch.tensor(1.0)}}},
        **NOTES,
    },
    "Lightning": {
        "state_dict": {**prefixed("model."), "criterion.weight": torch.ones(5)},
        "pytorch-lightning_version": "2.4.0",
        "callbacks": {"ModelCheckpoint": {"best_model_score": torch.tensor(0.3)}},
    },
    "DataParallel": prefixed("module."),
    "compiled, in Lightning": {"state_dict": prefixed("net._orig_mod.")},
    "in a tuple": (WEIGHTS, 7),
    "PyG 1": {k.replace("lin.weight", "weight"): v.T if v.dim() == 2 else v for k, v in WEIGHTS.items()},
    "pruning masks": pruned(),
}


@pytest.mark.parametrize("name", CHECKPOINTS)
@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_gives_its_model(name, zipped, tmp_path):
    torch.save(CHECKPOINTS[name], tmp_path / "m.ckpt", _use_new_zipfile_serialization=zipped)
    torch.testing.assert_close(answers(tmp_path / "m.ckpt", architecture=GCN), EXPECTED)


def test_lightnings_own_table_of_settings_needs_no_lightning(tmp_path, monkeypatch):
    name = "pytorch_lightning.utilities.parsing"
    table = type("AttributeDict", (dict,), {"__module__": name})
    with monkeypatch.context() as patch:
        for end in range(1, 4):
            patch.setitem(sys.modules, part := ".".join(name.split(".")[:end]), types.ModuleType(part))
        sys.modules[name].AttributeDict = table
        torch.save({"state_dict": WEIGHTS, "hyper_parameters": table(lr=0.1, hidden=16)}, tmp_path / "m.ckpt")
    torch.testing.assert_close(answers(tmp_path / "m.ckpt", architecture=GCN), EXPECTED)


@pytest.mark.parametrize(
    ("kind", "old"),
    [
        ("gat", {"lin.": ("lin_src.", "lin_dst.")}),
        ("gat", {"lin.": ("lin_l.", "lin_r."), "att_src": ("att_l",), "att_dst": ("att_r",)}),
        ("sage", {"lin_l.": ("lin_rel.",), "lin_r.": ("lin_root.",)}),
    ],
)
def test_older_pyg_names(kind, old, tmp_path):
    model = {"gat": models.GAT, "sage": models.GraphSAGE}[kind](100, 16, 2, 5).eval()
    saved = {}
    for name, value in model.state_dict().items():
        renamed = [name.replace(new, earlier) for new in old if new in name for earlier in old[new]]
        saved.update({key: value.clone() for key in renamed or [name]})
    save_file(saved, tmp_path / "m.bin")
    found = answers(tmp_path / "m.bin", architecture=Architecture(kind=kind, hidden=16))
    torch.testing.assert_close(found, model(QUERY.features, QUERY.edge_index).detach())


@pytest.mark.parametrize(
    ("saved", "keys", "words"),
    [
        (WEIGHTS, {}, "nothing says what model"),
        (
            WEIGHTS,
            {"architecture": Architecture(kind="gcn", hidden=8)},
            r"is \[16\], and the model has \[8\]",
        ),
        ({**prefixed("body."), "head.weight": torch.ones(5, 5)}, {"architecture": GCN}, "do not fit"),
        ({"teacher": WEIGHTS, "student": WEIGHTS}, {"architecture": GCN}, "several sets.*teacher, student"),
        ({"epoch": 3}, {"architecture": GCN}, "no weights"),
    ],
)
def test_weights_that_do_not_fit_say_why(saved, keys, words, tmp_path):
    torch.save(saved, tmp_path / "m.pt")
    with pytest.raises(AuditError, match=f"m.pt: .*{words}"):
        answers(tmp_path / "m.pt", **keys)
