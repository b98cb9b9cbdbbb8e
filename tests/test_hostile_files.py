"""Files that must not get their way."""

import os
import pickle
import warnings
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from onnx import helper
from safetensors.torch import save_file

from gnnguard_audit.case.loading import open_target
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.models.formats import MAX_MODEL_BYTES
from gnnguard_audit.models.inspection import describe_file
from gnnguard_audit.settings.sources import TargetSource
from gnnguard_audit.usercode.files import FileCode
from tests.exports import GCN, by_hand, hanging, hungry, opened
from tests.model_files import DATASET, EXPECTED, QUERY, RUNTIME, VENDOR, WEIGHTS, Payload, answers, linear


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
    path, inputs = tmp_path / f"m.{'pt2' if form == 'pt2' else 'pt'}", (QUERY.features, QUERY.edge_index)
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
    assert digest(target.existing.weights) == digest(model.state_dict())
    assert "lin.weight: float32 [5, 100]" in describe_file(path, trust=True)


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
            assert suspect.model.ask(QUERY)[:, 0].equal(value * QUERY.features.sum(1))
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
