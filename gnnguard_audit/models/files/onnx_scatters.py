"""A faster form of an exported graph's sums of messages, with the same sums in the same order.

PyG's aggregation exports as a scatter of single values, which onnxruntime runs one index at a time: for
GraphSAGE on Cora that is 15 million. A scatter of whole rows does the same many times as fast.
"""

from typing import Any

import onnx
from onnx import helper


def by_rows(original: onnx.ModelProto) -> onnx.ModelProto | None:
    """None if nothing can be gained. The result fails on any shapes for which it would differ."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    makers = {name: node for node in original.graph.node for name in node.output}
    nodes, expansions = [], set()
    for node in original.graph.node:
        if not _sums_rows(node, makers):
            nodes.append(node)
            continue
        data, spread, updates = node.input
        [out], column = node.output, makers[spread].input[0]
        # These change nothing, and fail unless their input is a matrix.
        nodes += [
            helper.make_node("Transpose", [name], [f"{out}/{role}"], perm=[0, 1])
            for role, name in (("sums", data), ("rows", column))
        ]
        nodes.append(
            helper.make_node("ScatterND", [f"{out}/sums", f"{out}/rows", updates], [out], reduction="add")
        )
        expansions.add(spread)
    if not expansions:
        return None
    read = {name for node in nodes for name in node.input} | {value.name for value in model.graph.output}
    del model.graph.node[:]
    model.graph.node.extend(node for node in nodes if not (expansions - read).intersection(node.output))
    return model


def _sums_rows(node: Any, makers: dict[str, Any]) -> bool:
    if node.op_type != "ScatterElements" or len(node.input) != 3 or len(node.output) != 1:
        return False
    attributes = {attribute.name: attribute for attribute in node.attribute}
    summed = "reduction" in attributes and attributes["reduction"].s == b"add"
    along_rows = "axis" not in attributes or attributes["axis"].i in (0, -2)
    maker = makers.get(node.input[1])
    return summed and along_rows and maker is not None and maker.op_type == "Expand" and len(maker.input) == 2
