"""How onnxruntime is run: on the file as it is, and without telemetry."""

import os
import subprocess
import sys

import onnx
import psutil
import pytest

from gnnguard_audit.models.onnx import process
from tests.exports import export, gcn, opened
from tests.model_files import QUERY, WEIGHTS, linear


@pytest.mark.parametrize("reduction", [b"add", b"none"])
def test_the_answers_come_from_the_file_as_it_is(reduction, tmp_path, monkeypatch):
    inputs = {"x": QUERY.features, "edge_index": QUERY.edge_index}
    path = export(tmp_path / "m.onnx", lambda *values: gcn(WEIGHTS, *values), inputs)
    model = onnx.load(path)
    for attribute in (a for node in model.graph.node for a in node.attribute if a.name == "reduction"):
        attribute.s = reduction
    onnx.save(model, path)
    loaded, exchange = [], process._exchange

    def recording(child, request):
        if isinstance(request[1], bytes):
            loaded.append(onnx.load_model_from_string(request[1]))
        return exchange(child, request)

    monkeypatch.setattr(process, "_exchange", recording)
    with opened(path) as suspect:
        assert bool(suspect.defects) == (reduction == b"none")
        assert suspect.model.ask(QUERY).shape == (QUERY.nodes, 5)
    assert loaded[-1] == model


def test_the_models_process_has_no_telemetry(tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(home))
    home.mkdir()
    with opened(linear(tmp_path / "m.onnx")) as suspect:
        assert psutil.Process(suspect.model.process._child.pid).environ()["ORT_DISABLE_TELEMETRY"] == "1"
    assert list(home.iterdir()) == []


def test_telemetry_is_off_before_anything_can_start_onnxruntime():
    code = (
        "import gnnguard_audit, os, sys\n"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    )
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment).split() == [b"1", b"False"]
