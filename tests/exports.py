"""Small models in plain PyTorch, and ONNX files of them in the forms that auditors receive."""

import functools
import warnings

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from gnnguard_audit.case.loading import open_suspect
from gnnguard_audit.core.hashing import seeded
from gnnguard_audit.models.blueprint import build
from gnnguard_audit.settings.recipe import Architecture
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.sources import SuspectSource
from tests.support import NODE, dataset_for

GCN = Architecture(kind="gcn", hidden=16, dropout=0.5)


def add(messages, target, like):
    return torch.zeros_like(like).scatter_add(0, target[:, None].expand_as(messages), messages)


def index_add(messages, target, like):
    return torch.zeros_like(like).index_add(0, target, messages)


def gcn(weights, x, edge_index, add=add, between=torch.relu, edge_weight=None):
    """The stock two-layer GCN, on a graph without self-loops."""
    return layers(weights, x, edge_index, add, between, edge_weight)[-1]


def layers(weights, x, edge_index, add=add, between=torch.relu, edge_weight=None):
    source, target = edge_index[0], edge_index[1]
    strength = torch.ones_like(x[source, :1]) if edge_weight is None else edge_weight[:, None]
    scale = (add(strength, target, x[:, :1]) + 1).rsqrt()
    outputs = []
    for layer in range(2):
        h = (between(outputs[-1]) if layer else x) @ weights[f"convs.{layer}.lin.weight"].T * scale
        outputs.append((add(h[source] * strength, target, h) + h) * scale + weights[f"convs.{layer}.bias"])
    return outputs


def dense_gcn(weights, x, adjacency, normalise=True):
    if normalise:
        looped = adjacency + torch.eye(x.shape[-2])
        scale = looped.sum(-1, keepdim=True).rsqrt()
        adjacency = scale * looped * scale.transpose(-1, -2)
    h = (adjacency @ x @ weights["convs.0.lin.weight"].T + weights["convs.0.bias"]).relu()
    return adjacency @ h @ weights["convs.1.lin.weight"].T + weights["convs.1.bias"]


@functools.cache
def untrained(task, seed=0):
    with seeded(seed):
        module = build(GCN, dataset_for(task))
        for parameter in module.parameters():
            parameter.requires_grad_(False).add_(0.1 * torch.randn_like(parameter))
    return module.eval()


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *values):
        return self.function(*values)


def export(path, function, inputs, *, dynamic=True, outputs=("out",), opset=18, dynamo=False, **options):
    """`inputs` maps names to example values. With `dynamic`, so is each one's longest axis."""
    axes = {name: int(np.argmax(value.shape)) for name, value in inputs.items() if value.dim()}
    axes = {**axes, **{name: 0 for name in axes if name.startswith("x") and inputs[name].dim() == 2}}
    if dynamo:
        options["dynamic_shapes"] = (tuple({axis: torch.export.Dim.DYNAMIC} for axis in axes.values()),)
        options["external_data"], options["verbose"] = False, False
    elif dynamic:
        named = {name: {axis: f"{name}_size"} for name, axis in axes.items()}
        options["dynamic_axes"] = dynamic if isinstance(dynamic, dict) else named
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Function(function).eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=list(outputs),
            opset_version=opset,
            dynamo=dynamo,
            **options,
        )
    return path


def opened(path, task=NODE, **keys):
    source = SuspectSource(name="suspect", file=path.name, **keys)
    return open_suspect(source, dataset_for(task), path.parent, Runtime(workers=1))


def by_hand(path, nodes, constants, domains=()):
    """A file from ONNX nodes that read `x` and write `out`."""
    features = dataset_for(NODE).graph.width
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["nodes", features])],
        [helper.make_tensor_value_info("out", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 18), *(helper.make_opsetid(domain, 1) for domain in domains)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
    return path


def hanging(path):
    def value(name, kind, shape=()):
        return helper.make_tensor_value_info(name, kind, shape)

    body = helper.make_graph(
        [helper.make_node("Identity", ["go"], ["on"]), helper.make_node("Sin", ["h"], ["next"])],
        "body",
        [value("i", TensorProto.INT64), value("go", TensorProto.BOOL), value("h", TensorProto.FLOAT, None)],
        [value("on", TensorProto.BOOL), value("next", TensorProto.FLOAT, None)],
    )
    loop = helper.make_node("Loop", ["count", "true", "x"], ["out"], body=body)
    return by_hand(path, [loop], {"count": np.int64(2**62), "true": True})


def hungry(path, values=500_000_000):
    nodes = [
        helper.make_node("ReduceSum", ["x"], ["one"], keepdims=0),
        helper.make_node("Expand", ["one", "size"], ["many"]),
        helper.make_node("Sin", ["many"], ["waves"]),
        helper.make_node("ReduceSum", ["waves"], ["total"], keepdims=0),
        helper.make_node("Add", ["x", "total"], ["out"]),
    ]
    return by_hand(path, nodes, {"size": np.array([values])})
