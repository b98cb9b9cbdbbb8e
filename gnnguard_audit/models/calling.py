"""Calling somebody's torch module in the form that its `forward` expects."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data

from gnnguard_audit.query import EDGE_VALUES

ALIASES = {"edge_weights": "edge_weight", "edge_attrs": "edge_attr", "edge_features": "edge_attr"}


def call(module: nn.Module, arguments: dict[str, Tensor], width: int) -> Tensor:
    """The module's output for a task's `arguments`. An answer has `width` columns."""
    pairs = arguments.get("edge_label_index")
    if pairs is not None and hasattr(module, "encode") and hasattr(module, "decode"):
        forward = _parameters(module.forward)
        if not any("label" in p.name for p in forward) and sum(p.default is p.empty for p in forward) < 3:
            coder: Any = module
            embeddings = _invoke(coder.encode, coder.encode, arguments)
            return _main_output(coder.decode(embeddings, pairs), width)
    return _main_output(_invoke(module, module.forward, arguments), width)


def _parameters(function: Any) -> list[inspect.Parameter]:
    if hasattr(function, "schema"):  # TorchScript
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return [
            inspect.Parameter(
                a.name, kind, default=None if a.has_default_value() else inspect.Parameter.empty
            )
            for a in function.schema.arguments[1:]
        ]
    parameters = inspect.signature(function).parameters.values()
    return [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _invoke(function: Any, signature_of: Any, arguments: dict[str, Tensor]) -> Any:
    parameters = _parameters(signature_of)
    graph = {name: value for name, value in arguments.items() if not name.startswith(EDGE_VALUES)}
    if not parameters:  # a wrapper that passes everything on, as PyG's `GAE.encode` and `Sequential` do
        wrapped = getattr(getattr(function, "__self__", None), "encoder", None)
        return function(*graph.values()) if wrapped is None else _invoke(function, wrapped.forward, arguments)
    required = [p.name for p in parameters if p.default is p.empty]
    sides = ["_1", "_2"] if "x_1" in arguments else [""]
    if len(required) == len(sides) and parameters[0].name not in ("x", "features", "feat", "h"):
        return function(*(_data(arguments, side) for side in sides))

    # Names that we know are matched first; the rest are filled in the task's order.
    known = {name.replace("_", ""): name for name in arguments}
    named = {p.name: known.get(ALIASES.get(p.name, p.name).replace("_", "")) for p in parameters}
    spare = [name for name in arguments if name not in named.values()]
    values: dict[str, Any] = {}
    for parameter in parameters:
        if (name := named[parameter.name]) is not None:
            values[parameter.name] = arguments[name]
        elif parameter.name not in required:
            continue
        elif ALIASES.get(parameter.name, parameter.name) in EDGE_VALUES:
            values[parameter.name] = arguments.get("edge_attr", arguments.get("edge_weight"))
        elif parameter.name == "batch" and "x" in arguments:
            values["batch"] = torch.zeros_like(arguments["x"][:, 0], dtype=torch.long)
        elif spare:
            values[parameter.name] = arguments[spare.pop(0)]
        else:
            raise TypeError(
                f"forward needs `{parameter.name}`, and the task gives only {', '.join(arguments)}"
            )
    return function(**values)


def _data(arguments: dict[str, Tensor], side: str) -> Data:
    values = {name.removesuffix(side): value for name, value in arguments.items() if name.endswith(side)}
    if "batch" not in values:
        return Data(**values)
    sizes = values["batch"].bincount()
    return Batch(**values, ptr=torch.cat([sizes.new_zeros(1), sizes.cumsum(0)]))


def _main_output(output: Any, width: int) -> Tensor:
    """Of several outputs, such as embeddings beside logits, the first that is as wide as an answer."""
    if isinstance(output, Mapping):
        output = list(output.values())
    tensors = [o for o in (output if isinstance(output, tuple | list) else [output]) if isinstance(o, Tensor)]
    if not tensors:
        raise TypeError(f"it returned {type(output).__name__}, not a tensor")
    fitting = [t for t in tensors if t.dim() and (t.shape[-1] if t.dim() > 1 else 1) == width]
    return (fitting or tensors)[0]
