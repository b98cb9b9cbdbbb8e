"""Calling somebody's torch module in the form that its `forward` expects."""

import functools
import inspect
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data

from gnnguard_audit.models.roles import PAIRS, is_named
from gnnguard_audit.models.uncarried import LABELS, OPTIONAL, StandIn, UncarriedError, attribute_for
from gnnguard_audit.query import EDGE_VALUES, one_an_edge

Arguments = dict[str, Tensor]
Parameters = tuple[tuple[str, bool], ...]  # each one's name, and whether it is required

# What follows from a task's tensors, for a `forward` that cannot do without it.
DERIVED: dict[str, Callable[[Arguments], Any]] = {
    "pair_source": lambda given: given["edge_label_index"][0],
    "pair_target": lambda given: given["edge_label_index"][1],
    "batch": lambda given: given["x"].new_zeros(given["x"].shape[0], dtype=torch.long),
    "num_nodes": lambda given: given["x"].shape[0],
    "num_graphs": lambda given: given["batch"].bincount().shape[0],
    "edge_attr": lambda given: given.get("edge_weight"),
    "edge_weight": lambda given: one_an_edge(given.get("edge_attr")),
}


def call(module: nn.Module, arguments: Arguments, width: int, attributes: Collection[str] = ()) -> Tensor:
    """The module's output for a task's `arguments`. An answer has `width` columns.

    Raises UncarriedError if the module computes with one of the data's other `attributes`. Labels and splits
    are left out unless it fails without them, since many a `forward` only adds a loss where it has labels.
    """
    absent = [name for name in attributes if name not in arguments and f"{name}_1" not in arguments]
    try:
        return _call(module, arguments, width, [name for name in absent if not LABELS.fullmatch(name)])
    except (AttributeError, KeyError, TypeError):
        if attributes:
            with suppress(AttributeError, KeyError, TypeError, RuntimeError):
                _call(module, arguments, width, [*absent, *OPTIONAL])
        raise


def _call(module: nn.Module, arguments: Arguments, width: int, absent: Collection[str]) -> Tensor:
    pairs, coder = arguments.get("edge_label_index"), getattr(module, "encode", module)
    if getattr(module.forward, "__func__", None) is nn.Sequential.forward:
        return module(arguments["x"])
    if pairs is None or not hasattr(module, "decode") or _takes_pairs(module, arguments):
        return _main_output(_invoke(module, arguments, absent), width)
    encoded = _invoke(coder, arguments, absent)
    if coder is module and getattr(encoded, "shape", ())[:1] != arguments["x"].shape[:1]:
        return _main_output(encoded, width)  # `forward(data)` has scored the pairs itself
    return _main_output(_decode(module.decode, encoded, pairs), width)


def _takes_pairs(module: nn.Module, arguments: Arguments) -> bool:
    roles = _roles(_parameters(module.forward), tuple(arguments))
    return any(role in PAIRS for role in roles.values())


def _decode(decode: Any, z: Tensor, pairs: Tensor) -> Any:
    names = [name for name, required in _parameters(decode) if required]
    if len(names) == 3:
        return decode(z, pairs, pairs[:, :0]) if "neg" in names[2] else decode(z, *pairs)
    if len(names) == 2 and re.fullmatch(r"([zhx]|emb[a-z]*)(_\w+|\d|[jv])", names[1]):
        return decode(z[pairs[0]], z[pairs[1]])
    return decode(z, pairs)


def _parameters(function: Any) -> Parameters:
    if hasattr(function, "schema"):  # TorchScript
        return tuple((a.name, not a.has_default_value()) for a in function.schema.arguments[1:])
    parameters = inspect.signature(function).parameters.values()
    return tuple(
        (p.name, p.default is p.empty) for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    )


def _invoke(function: Any, arguments: Arguments, absent: Collection[str]) -> Any:
    signed = function.forward if isinstance(function, nn.Module) else function
    parameters = _parameters(signed)
    if not parameters:  # a wrapper that passes everything on, as PyG's `GAE.encode` and `Sequential` do
        if hasattr(signed, "schema") or not inspect.signature(signed).parameters:
            raise TypeError("it takes no input, so its graph is built in: make `forward` take the graph")
        if not isinstance(inner := getattr(getattr(signed, "__self__", None), "encoder", None), nn.Module):
            return function(*(value for name, value in arguments.items() if not name.startswith(EDGE_VALUES)))
        parameters = _parameters(inner.forward)
    values: dict[str, Any] = {}
    for name, _ in parameters:
        if name not in arguments and (attribute := attribute_for(name, absent, "x_1" in arguments)):
            if hasattr(signed, "schema"):  # TorchScript would take a stand-in for an empty tensor
                raise UncarriedError(attribute)
            values[name] = StandIn.of(attribute)
    for name, role in _roles(tuple(p for p in parameters if p[0] not in values), tuple(arguments)).items():
        if role is None:
            typed = "; typed edges make a heterogeneous graph, which is not supported" * ("type" in name)
            raise TypeError(f"forward needs `{name}`, and the task gives only {', '.join(arguments)}{typed}")
        if role.startswith("data"):
            values[name] = _data(arguments, role.removeprefix("data"), absent)
        else:
            values[name] = arguments[role] if role in arguments else DERIVED[role](arguments)
    return function(**values)


@functools.lru_cache(maxsize=256)
def _roles(parameters: Parameters, given: tuple[str, ...]) -> dict[str, str | None]:
    """What each parameter that gets a value is given. Known names are matched first, and the rest are
    filled in the task's order."""
    names, required = [name for name, _ in parameters], [name for name, needed in parameters if needed]
    sides = ["_1", "_2"] if "x_1" in given else [""]

    def means(name: str, argument: str) -> bool:
        if len(sides) == 2:
            return is_named(name, argument[:-2], int(argument[-1]) - 1, names)
        # `edge_type` beside `edge_attr`, or `labels=None`, is something else.
        loose = "type" in name or (argument == "edge_label_index" and not re.search("ind|idx|pair", name))
        return is_named(name, argument) and (name in required or not loose)

    roles: dict[str, str | None] = {}
    first = required[: len(sides)]
    alone = first == required and not any(means(n, a) for n in first for a in given if "batch" not in a)
    if len(first) == len(sides) and (alone or all(re.match("(batch.*)?data|graph$|g$", n) for n in first)):
        roles = {name: f"data{side}" for name, side in zip(first, sides, strict=True)}
    derived = [role for role in DERIVED if len(sides) == 1 and role not in given]
    derived = [role for role in derived if role not in PAIRS or "edge_label_index" in given]
    for options, among in ((derived, required), (given, names)):
        for name in (name for name in among if name not in roles):
            free = (role for role in options if role not in roles.values() and means(name, role))
            if (role := next(free, None)) and not (role in derived and "type" in name):
                roles[name] = role
    in_data = ("x", "edge_index") if "data" in roles.values() else ()
    spare = [role for role in given if role not in (*roles.values(), *in_data)]
    # PyG's own GCN example passes `data.edge_attr` as `edge_weight`.
    if "edge_weight" in names and "edge_attr" in spare:
        roles.setdefault("edge_weight", "edge_weight")
    for name in (name for name in required if name not in roles):
        roles[name] = spare.pop(0) if spare else None
    return roles


def _data(arguments: Arguments, side: str, absent: Collection[str]) -> Data:
    values = {name.removesuffix(side): value for name, value in arguments.items() if name.endswith(side)}
    stand_ins = {name: StandIn.of(name) for name in absent}
    if "batch" not in values:
        return Data(**values, **stand_ins)
    sizes = values["batch"].bincount()
    return Batch(**values, ptr=torch.cat([sizes.new_zeros(1), sizes.cumsum(0)]), **stand_ins)


def _main_output(output: Any, width: int) -> Tensor:
    """Of several outputs, such as embeddings beside logits, the first that is as wide as an answer."""
    if isinstance(output, Mapping):
        output = list(output.values())
    outputs = output if isinstance(output, tuple | list) else [output]
    tensors = [o for o in outputs if isinstance(o, Tensor)]
    tensors = [tensor for tensor in tensors if not isinstance(tensor, StandIn)] or tensors
    if not tensors:
        raise TypeError(f"it returned {type(output).__name__}, not a tensor")
    # Two classes come as one logit too, and a link as two.
    widths = (width, 3 - width) if width <= 2 else (width,)
    fitting = [t for w in widths for t in tensors if t.dim() and (t.shape[-1] if t.dim() > 1 else 1) == w]
    return (fitting or tensors)[0]
