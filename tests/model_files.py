"""What the tests of model files share."""

import os

import numpy as np
import onnx
from onnx import TensorProto, helper

from gnnguard_audit.settings.runtime import Runtime
from tests.exports import by_hand, opened, untrained
from tests.support import NODE, dataset_for

DATASET, RUNTIME = dataset_for(NODE), Runtime(workers=1)
QUERY, WEIGHTS = DATASET.graph, dict(untrained(NODE).state_dict())
EXPECTED = untrained(NODE)(QUERY.features, QUERY.edge_index)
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


class Payload:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return os.mkdir, (str(self.marker),)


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
