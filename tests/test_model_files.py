"""Checkpoints in their many forms, and files that must not get their way."""

import argparse
import os
import pickle
import sys
import types
import warnings
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
import torch
from onnx import TensorProto, helper
from safetensors.torch import save_file
from torch import nn
from torch.nn.utils import prune
from torch_geometric.nn import GCNConv, models

from gnnguard_audit.errors import AuditError
from gnnguard_audit.hashing import digest
from gnnguard_audit.models.blueprint import build, seeded
from gnnguard_audit.models.export import export_onnx
from gnnguard_audit.models.files.formats import MAX_MODEL_BYTES
from gnnguard_audit.models.files.inspect import describe_file
from gnnguard_audit.opening import open_target, suspect_from_memory, target_from_memory
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.sources import SuspectSource, TargetSource
from gnnguard_audit.usercode.files import FileCode
from tests.exports import GCN, by_hand, hanging, hungry, opened, untrained
from tests.support import NODE, dataset_for

DATASET, RUNTIME = dataset_for(NODE), Runtime(workers=1)
QUERY, WEIGHTS = DATASET.graph, dict(untrained(NODE).state_dict())
EXPECTED = untrained(NODE)(QUERY.x, QUERY.edge_index)
VENDOR = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lin = torch.nn.Linear(100, 5)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor):
        h = self.lin(x)
        return h.index_add(0, edge_index[1], h[edge_index[0]])
"""


def answers(path, **keys):
    with opened(path, **keys) as suspect:
        return suspect.model.ask(QUERY)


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
    torch.testing.assert_close(found, model(QUERY.x, QUERY.edge_index).detach())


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


class Payload:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return os.mkdir, (str(self.marker),)


@pytest.mark.parametrize("form", ["zip", "legacy", "bare"])
@pytest.mark.parametrize("name", ["m.pt", "m.onnx", "m.safetensors"])
def test_an_untrusted_pickle_never_runs(form, name, tmp_path):
    marker, path = tmp_path / "ran", tmp_path / name
    saved = {"state_dict": WEIGHTS, "note": Payload(marker)}
    with path.open("wb") as file:
        if form == "bare":
            pickle.dump(saved, file)
        else:
            torch.save(saved, file, _use_new_zipfile_serialization=form == "zip")
    for attempt in (
        lambda: answers(path, architecture=GCN),
        lambda: open_target(TargetSource(file=name, architecture=GCN), DATASET, tmp_path, RUNTIME),
        lambda: describe_file(path),
    ):
        with pytest.raises(AuditError, match=r"can run code.*trust = true"):
            attempt()
    assert not marker.exists()
    if form != "bare":
        torch.testing.assert_close(answers(path, architecture=GCN, trust=True), EXPECTED)
        assert marker.exists()


@pytest.mark.parametrize("form", ["pickled", "TorchScript", "pt2"])
def test_a_program_is_refused_until_it_is_trusted(form, tmp_path):
    (tmp_path / "vendor.py").write_text(VENDOR)
    path, inputs = tmp_path / f"m.{'pt2' if form == 'pt2' else 'pt'}", (QUERY.x, QUERY.edge_index)
    with FileCode.load("vendor.py:Net", tmp_path).active() as net, warnings.catch_warnings(action="ignore"):
        model = net()
        if form == "pickled":
            torch.save(model, path)
        elif form == "TorchScript":
            torch.jit.script(model).save(str(path))
        else:
            torch.export.save(torch.export.export(model, inputs[:1], {"edge_index": inputs[1]}), path)
    with pytest.raises(AuditError, match=r"was not opened.*trust = true"):
        answers(path)
    torch.testing.assert_close(answers(path, trust=True), model(*inputs).detach())
    target = open_target(
        TargetSource(file=path.name, trust=True, build="vendor.py:Net"), DATASET, tmp_path, RUNTIME
    )
    assert digest(target.given.weights) == digest(model.state_dict())
    assert "lin.weight: float32 [5, 100]" in describe_file(path, trust=True)


def linear(path, location=None, nested=False):
    """x times a matrix of ones, which is kept at `location`."""
    matrix = onnx.numpy_helper.from_array(np.ones((100, 5), np.float32), "w")
    model = onnx.load(by_hand(path, [helper.make_node("MatMul", ["x", "w"], ["out"])], {"yes": True}))
    if location is not None:
        onnx.external_data_helper.set_external_data(matrix, str(location))
        matrix.ClearField("raw_data")
    if nested:
        output = helper.make_tensor_value_info("inner", TensorProto.FLOAT, None)
        branch = helper.make_graph(
            [helper.make_node("Constant", [], ["inner"], value=matrix)], "b", [], [output]
        )
        model.graph.node.insert(
            0, helper.make_node("If", ["yes"], ["w"], then_branch=branch, else_branch=branch)
        )
    else:
        model.graph.initializer.append(matrix)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("location", ["../secret.bin", "absolute", "link.bin", "up/secret.bin"])
def test_external_data_outside_the_models_folder_is_never_read(location, nested, tmp_path, monkeypatch):
    secret, folder = tmp_path / "secret.bin", tmp_path / "vendor"
    secret.write_bytes(np.ones(500, np.float32).tobytes())
    folder.mkdir()
    (folder / "link.bin").symlink_to(secret)
    (folder / "up").symlink_to(tmp_path)
    path = linear(folder / "m.onnx", secret if location == "absolute" else location, nested)
    read, real = [], Path.open
    monkeypatch.setattr(
        Path, "open", lambda self, *a, **k: read.append(self.resolve()) or real(self, *a, **k)
    )
    monkeypatch.setattr("subprocess.Popen", lambda *a, **k: pytest.fail("the runtime was started"))
    with pytest.raises(AuditError, match="outside its own folder"):
        answers(path)
    assert set(read) == {path}


@pytest.mark.parametrize("nested", [False, True])
def test_external_data_beside_the_model_is_used_and_hashed(nested, tmp_path):
    path, digests = linear(tmp_path / "m.onnx", "w.bin", nested), set()
    with pytest.raises(AuditError, match=r"'w.bin' is missing"):
        answers(path)
    for value in (1, 2):
        (tmp_path / "w.bin").write_bytes(np.full(500, value, np.float32).tobytes())
        with opened(path) as suspect:
            digests.add(suspect.digest)
            assert suspect.model.ask(QUERY)[:, 0].equal(value * QUERY.x.sum(1))
    assert len(digests) == 2


def test_a_custom_operator_is_refused_by_name(tmp_path):
    node = helper.make_node("PyOp", ["x"], ["out"], domain="vendor")
    with pytest.raises(AuditError, match="custom operator vendor::PyOp"):
        answers(by_hand(tmp_path / "m.onnx", [node], {}, ["vendor"]))


@pytest.mark.parametrize(
    ("make", "keys", "words"),
    [
        (hanging, {"max_seconds": 1.5}, "time limit"),
        (hungry, {"max_memory_gb": 0.25}, "0.25 GB of memory"),
        (linear, {}, "crashed"),
    ],
)
def test_a_model_that_hangs_or_dies_is_ended_and_then_fails_at_once(make, keys, words, tmp_path):
    with opened(make(tmp_path / "m.onnx"), **keys) as suspect:
        child = suspect.model.process._child
        if make is linear:
            assert not any("torch" in part.path for part in psutil.Process(child.pid).memory_maps())
            child.kill()
        for _ in range(2):
            with pytest.raises(AuditError, match=words):
                suspect.model.ask(QUERY)
            assert child.poll() is not None


def test_closing_a_suspect_ends_its_process(tmp_path):
    with opened(linear(tmp_path / "m.onnx")) as suspect:
        assert suspect.model.process._child.poll() is None
    assert suspect.model.process._child.poll() is not None


@pytest.mark.parametrize("kind", ["onnx", "pt", "safetensors"])
def test_a_file_cut_anywhere_is_named(kind, tmp_path):
    path = tmp_path / f"m.{kind}"
    {"onnx": linear, "pt": lambda p: torch.save(WEIGHTS, p), "safetensors": lambda p: save_file(WEIGHTS, p)}[
        kind
    ](path)
    content = path.read_bytes()
    for size in (0, 1, 2, 9, 100, len(content) // 2, len(content) - 30):
        path.write_bytes(content[:size])
        with pytest.raises(AuditError, match=f"m.{kind}: .*cut short"):
            answers(path, architecture=GCN)


def test_what_is_no_model_is_named(tmp_path):
    path = tmp_path / "m.onnx"
    with pytest.raises(AuditError, match="no such file"):
        answers(path)
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(AuditError, match="Git LFS pointer"):
        answers(path)
    os.truncate(path, MAX_MODEL_BYTES + 1)
    with pytest.raises(AuditError, match="the limit is 2,000,000,000"):
        answers(path)


def test_a_recipe_may_mix_its_halves_and_depends_is_in_its_hash(tmp_path):
    save_file(WEIGHTS, tmp_path / "m.safetensors")
    (tmp_path / "owner.py").write_text(
        "from torch_geometric.nn.models import GCN\n"
        "def build(): return GCN(100, 16, 2, 5)\ndef train(model, data): pass\n"
    )

    def recipe(config, **keys):
        (tmp_path / "config.yaml").write_text(config)
        source = TargetSource(file="m.safetensors", depends=("config.yaml",), **keys)
        return open_target(source, DATASET, tmp_path, RUNTIME).recipe

    for keys in (
        {"architecture": GCN, "train": "owner.py:train"},
        {"build": "owner.py:build", "training": Training()},
    ):
        first, same, other = (recipe(config, **keys).job(1).digest for config in ("lr: 1", "lr: 1", "lr: 2"))
        assert first == same != other
    assert recipe("", architecture=GCN) is None


def test_a_target_in_onnx_stands_among_twins_if_its_weights_are_found(tmp_path):
    def target(name):
        source = TargetSource(file=name, architecture=GCN, training=Training())
        return open_target(source, DATASET, tmp_path, RUNTIME)

    export_onnx(untrained(NODE), DATASET, tmp_path / "own.onnx")
    own, other = target("own.onnx"), target(linear(tmp_path / "other.onnx").name)
    assert own.recipe is not None
    assert digest(own.given.weights) == digest(WEIGHTS)
    assert (other.recipe, other.given) == (None, None)
    assert other.model.ask(QUERY).shape == EXPECTED.shape


class Keeps(nn.Module):
    """It caches its graph, keeps an activation, and has a parameter that no layer resets."""

    def __init__(self):
        super().__init__()
        self.conv, self.out = GCNConv(100, 8, cached=True), nn.Parameter(torch.randn(8, 5))

    def forward(self, x, edge_index):
        self.hidden = self.conv(x, edge_index)
        return self.hidden @ self.out


def test_a_module_in_memory_is_copied_and_can_be_built_anew(tmp_path):
    def made():
        with seeded(1):
            module = Keeps()
        return module, module(QUERY.x, QUERY.edge_index).detach()

    module, expected = made()
    before = digest(module.state_dict())
    target = target_from_memory(module, DATASET, RUNTIME)
    with suspect_from_memory("copy", module, DATASET, tmp_path, RUNTIME) as suspect:
        for model in (target.model, suspect.model):
            torch.testing.assert_close(model.ask(QUERY), expected)
    assert (module.training, module.conv.cached, digest(module.state_dict())) == (True, True, before)
    fresh = build(pickle.loads(pickle.dumps(target.given.blueprint)), DATASET)
    assert not fresh.out.isclose(module.out).any()
    assert not fresh.conv.lin.weight.isclose(module.conv.lin.weight).any()
    assert target_from_memory(made()[0], DATASET, RUNTIME).given.digest == target.given.digest


def test_a_stock_module_in_memory_has_the_same_hash_each_time():
    def given(dropout):
        module = models.GCN(100, 16, 2, 5, dropout)
        module.load_state_dict(WEIGHTS)
        return target_from_memory(module, DATASET, RUNTIME).given.digest

    assert given(0.5) == given(0.5) != given(0.1)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "give one of `file`"),
        ({"file": "m", "service": "a.py:f"}, "not `file` and `service`"),
        ({"queries": "q.npz"}, "needs `answers`"),
        ({"file": "m", "build": "a.py"}, "file.py:function"),
        ({"file": "m", "build": "a.py:f", "architecture": GCN}, "not both"),
    ],
)
def test_a_suspects_keys_must_agree(keys, words):
    with pytest.raises(ValueError, match=words):
        SuspectSource(name="a", **keys)
