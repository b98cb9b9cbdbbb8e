"""The faster form of an ONNX file gives the file's own answers."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from gnnguard_audit.models.files import onnx_worker
from gnnguard_audit.models.files.onnx_scatters import by_rows


def scatter(reduction="add", axis=0):
    nodes = [
        helper.make_node("Shape", ["updates"], ["shape"]),
        helper.make_node("Expand", ["index", "shape"], ["spread"]),
        helper.make_node(
            "ScatterElements", ["data", "spread", "updates"], ["out"], axis=axis, reduction=reduction
        ),
    ]
    kinds = {"data": TensorProto.FLOAT, "index": TensorProto.INT64, "updates": TensorProto.FLOAT}
    inputs = [helper.make_tensor_value_info(name, kind, None) for name, kind in kinds.items()]
    graph = helper.make_graph(
        nodes, "sum", inputs, [helper.make_tensor_value_info("out", TensorProto.FLOAT, None)]
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


@pytest.mark.parametrize(
    ("data", "index", "updates", "fast"),
    [
        ((5, 4), (20, 1), (20, 4), True),
        ((5, 4), (0, 1), (0, 4), True),
        ((5, 4), (1, 4), (20, 4), False),
        ((5, 4), (20, 2), (20, 2), False),
        ((5, 4), (20, 1), (20, 3), False),
        ((5, 4), (1,), (1, 4), False),
        ((5, 4, 3), (4, 1), (4, 4, 3), False),
    ],
)
def test_the_answer_is_the_files_own_to_the_bit(data, index, updates, fast):
    rng, model = np.random.default_rng(0), scatter()
    feeds = {
        "data": rng.random(data, "f"),
        "index": rng.integers(-5, 5, index),
        "updates": rng.random(updates, "f"),
    }
    sessions = onnx_worker.load_forms(model.SerializeToString(), by_rows(model).SerializeToString())
    [expected] = sessions[0].run(None, feeds)
    assert np.array_equal(onnx_worker.run_fastest(sessions, feeds, ["out"], [])[0]["out"], expected)
    assert (len(sessions) == 2) == fast


@pytest.mark.parametrize("options", [{"reduction": "none"}, {"reduction": "max"}, {"axis": 1}])
def test_other_scatters_are_left_alone(options):
    assert by_rows(scatter(**options)) is None
