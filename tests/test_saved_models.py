"""Model files as libraries and hubs keep them, and what `inspect` and `judge` make of them."""

import datetime
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from onnx import TensorProto, helper
from torch import nn

from gnnguard_audit.case.loading import target_from_memory
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.findings.ownership import OwnershipFinding
from gnnguard_audit.models.inspection import describe_file
from gnnguard_audit.models.onnx.file import OnnxFile
from gnnguard_audit.plugin.fixture import ModelAudit
from gnnguard_audit.report.paths import without_paths
from tests import made_up
from tests.exports import GCN, untrained
from tests.model_files import DATASET, EXPECTED, QUERY, RUNTIME, WEIGHTS, Payload, answers
from tests.support import NODE

NOTES = {
    "version": torch.__version__,
    "losses": np.ones(3),
    "day": datetime.date(2020, 1, 1),
    "text": ["torch", "x" * 300] * 2,
    "others": (b"\xff", bytearray(b"a"), 2**70),
}


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("zipped", [True, False])
def test_every_pickle_protocol_is_read_and_runs_no_code(protocol, zipped, tmp_path):
    def saved(**more):
        options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
        torch.save({"model": WEIGHTS, **NOTES, **more}, tmp_path / "m.pt", **options)
        return tmp_path / "m.pt"

    torch.testing.assert_close(answers(saved(seen={1, 2}), architecture=GCN), EXPECTED)
    with pytest.raises(AuditError, match=r"can run code \(\w+\.mkdir\)"):
        answers(saved(note=Payload(tmp_path / "ran")), architecture=GCN)
    assert not (tmp_path / "ran").exists()


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(100, 5), nn.Linear(100, 5)
        self.second.weight = self.first.weight


def test_tied_weights_that_are_saved_once(tmp_path):
    safetensors.torch.save_model(model := Tied(), tmp_path / "m.safetensors")
    saved = safetensors.torch.load_file(tmp_path / "m.safetensors")
    target = target_from_memory(saved, DATASET, RUNTIME, build=Tied)
    assert digest(target.existing.weights) == digest(model.state_dict())
    del saved["second.bias"]
    with pytest.raises(AuditError, match=r"missing from the file: second\.bias\)"):
        target_from_memory(saved, DATASET, RUNTIME, build=Tied)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\x14\0\0\0ORTM\0", r"\.ort format.*converted from"),
        (b"\x89HDF\r\n", "HDF5"),
        (b"{hidden: 16}", "holds text"),
    ],
)
def test_a_whole_file_of_another_format_is_not_called_damaged(content, words, tmp_path):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(AuditError, match=words):
        answers(tmp_path / "model")


def onnx_file(path, inputs, outputs, nodes, **options):
    """Its nodes may use `h`, which is `x` times a matrix, and `source`, the first row of the last input."""

    def ports(shapes):
        return [
            helper.make_tensor_value_info(
                name, TensorProto.INT64 if "ind" in name else TensorProto.FLOAT, shape
            )
            for name, shape in shapes.items()
        ]

    constants = {"w": np.ones((6, 4), np.float32), "v": np.arange(8, dtype=np.float32).reshape(4, 2)}
    nodes = [("MatMul", ["x", "w"], ["h"]), ("Gather", [list(inputs)[-1], "zero"], ["source"]), *nodes]
    stored = [onnx.numpy_helper.from_array(v, k) for k, v in {**constants, "zero": np.array(0)}.items()]
    graph = helper.make_graph(
        [helper.make_node(*n) for n in nodes], "g", ports(inputs), ports(outputs), stored
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path, **options
    )
    return path


GRAPH = {"x": ["n", 6], "edge_index": [2, "e"]}
OF_SOURCES = [("Gather", ["h", "source"], ["ends"]), ("MatMul", ["ends", "v"], ["scores"])]


def test_external_data_that_is_linked_into_the_models_own_store(tmp_path):
    for name in ("plain", "snapshot", "blobs"):
        (tmp_path / name).mkdir()
    options = {"save_as_external_data": True, "all_tensors_to_one_file": False, "size_threshold": 0}
    plain = onnx_file(tmp_path / "plain/m.onnx", GRAPH, {"h": ["n", 4]}, [], **options)
    for number, file in enumerate(sorted(plain.parent.iterdir(), reverse=True)):
        shutil.copy(file, tmp_path / f"blobs/{number}")
        (tmp_path / "snapshot" / file.name).symlink_to(f"../blobs/{number}")
    assert OnnxFile(tmp_path / "snapshot/m.onnx").digest == OnnxFile(plain).digest
    (tmp_path / "snapshot/w").unlink()
    (tmp_path / "snapshot/w").symlink_to("../plain/w")
    with pytest.raises(AuditError, match="outside its own folder"):
        OnnxFile(tmp_path / "snapshot/m.onnx")


@pytest.mark.parametrize(
    ("inputs", "outputs", "nodes", "lines"),
    [
        (
            {**GRAPH, "pair_index": [2, "p"]},
            {"scores": ["p", 2], "found_indices": [2, "k"]},
            [*OF_SOURCES, ("NonZero", ["h"], ["found_indices"])],
            ["Looks like: link-prediction", "Probed output: scores"],
        ),
        (GRAPH, {"scores": ["e", 2]}, OF_SOURCES, ["Looks like: edge-classification", "graph: passed"]),
        ({"x": [1, 3, 1, 1, 6]}, {"h": [1, 3, 1, 1, 4]}, [], ["not probed: it takes no graph"]),
    ],
)
def test_inspect_reads_a_file_as_an_audit_does(inputs, outputs, nodes, lines, tmp_path):
    described = describe_file(onnx_file(tmp_path / "m.onnx", inputs, outputs, nodes))
    assert all(line in described for line in lines), described


def test_judge_takes_the_keys_that_a_files_remedies_name(tmp_path):
    def ask(name, opener, expect):
        with opener(DATASET, RUNTIME) as suspect:
            return suspect.model.ask(QUERY)

    audit = SimpleNamespace(judge=ask, note_origin=lambda *_: None, request=SimpleNamespace(folder=tmp_path))
    judge = ModelAudit(SimpleNamespace(audit=audit), ()).judge
    torch.save(WEIGHTS, tmp_path / "weights.pt")
    with pytest.raises(AuditError, match="Add `build"):
        judge("vendor", "weights.pt")
    for keys in (
        {"build": lambda: untrained.__wrapped__(NODE, 1)},
        {"architecture": {"kind": "gcn", "hidden": 16}},
    ):
        torch.testing.assert_close(judge("vendor", "weights.pt", **keys), EXPECTED)
    with pytest.raises(AuditError, match="Did you mean `build`"):
        judge("vendor", "weights.pt", biuld="vendor.py:Net")
    with pytest.raises(AuditError, match="takes no `trust`"):
        judge("vendor", Tied(), trust=True)


def test_suspects_that_are_named_like_paths_keep_their_names():
    names = ["/models/v1/vendor", "/models/v2/vendor"]
    reason = "{0} failed: {0}/secret/m.onnx is missing."
    findings = (OwnershipFinding(suspect=n, verdict="inconclusive", reason=reason.format(n)) for n in names)
    kept = without_paths(made_up.report(*findings), Path("/models"))
    assert [finding.suspect for finding in kept.ownership] == list(kept.expected) == names
    assert without_paths(kept, Path("/case")) == kept
    assert kept.ownership[0].reason.startswith("/models/v1/vendor failed: v1/vendor/")
