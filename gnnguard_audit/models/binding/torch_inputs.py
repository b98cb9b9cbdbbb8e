"""Calling somebody's torch module in the form that its `forward` expects."""

import functools
import inspect
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch_geometric.data import Batch, Data

from gnnguard_audit.core.graph import EDGE_VALUES
from gnnguard_audit.models.binding.binder import Arguments, Slot, bind, of_side, value_of
from gnnguard_audit.models.binding.outputs import main_output
from gnnguard_audit.models.binding.roles import PAIRS, is_named
from gnnguard_audit.models.binding.uncarried import LABELS, OPTIONAL, StandIn, UncarriedError, attribute_for

Parameters = tuple[tuple[str, bool], ...]  # each one's name, and whether it is required
DATA = "data"  # the role of a parameter that takes a whole `Data`
# Inputs that can be computed from a level's tensors. Only a required parameter gets one.
DERIVED = ("pair_source", "pair_target", "batch", "num_nodes", "num_graphs", "edge_attr", "edge_weight")


def call(module: nn.Module, arguments: Arguments, width: int, attributes: Collection[str] = ()) -> Tensor:
    """The module's output for a level's `arguments`. An answer has `width` columns.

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


@dataclass(frozen=True)
class _Parameter:
    name: str
    required: bool
    given: tuple[Slot, ...]  # the level's arguments, in order

    def accepts(self, slot: Slot) -> bool:
        # `edge_type` beside `edge_attr`, or `labels=None`, is something else.
        typed = "type" in self.name
        if slot not in self.given:
            return self.required and not typed
        loose = typed or (slot.role == "edge_label_index" and not re.search("ind|idx|pair", self.name))
        return self.required or slot.side is not None or not loose

    def guesses(self, free: Sequence[Slot], taken: Collection[Slot]) -> list[Slot]:
        in_data = (Slot("x"), Slot("edge_index")) if Slot(DATA) in taken else ()
        spare = [slot for slot in self.given if slot in free and slot not in in_data]
        # PyG's own GCN example passes `data.edge_attr` as `edge_weight`.
        if self.name == "edge_weight" and Slot("edge_attr") in spare:
            return [Slot("edge_weight")]
        return spare[:1] if self.required else []


@functools.lru_cache(maxsize=256)
def signature(parameters: Parameters, arguments: tuple[str, ...]) -> dict[str, Slot]:
    """The slot of each parameter that gets a value. It follows from the names alone, so a target and its
    twins share one."""
    sides = (0, 1) if "x_1" in arguments else (None,)
    given = tuple(Slot(name[:-2], int(name[-1]) - 1) if len(sides) == 2 else Slot(name) for name in arguments)
    inputs = [_Parameter(name, required, given) for name, required in parameters]
    names, required = [each.name for each in inputs], [each.name for each in inputs if each.required]
    first, known = required[: len(sides)], {}
    tensors = any(is_named(name, *slot, names) for name in first for slot in given if slot.role != "batch")
    like_data = all(re.match("(batch.*)?data|graph$|g$", name) for name in first)
    if len(first) == len(sides) and (like_data or (first == required and not tensors)):
        known = {name: Slot(DATA, side) for name, side in zip(first, sides, strict=True)}
    derived = [role for role in DERIVED if role not in PAIRS or "edge_label_index" in arguments]
    more = [Slot(role) for role in derived if len(sides) == 1 and role not in arguments]
    return bind(inputs, [*more, *given], known)


def _call(module: nn.Module, arguments: Arguments, width: int, absent: Collection[str]) -> Tensor:
    pairs, coder = arguments.get("edge_label_index"), getattr(module, "encode", module)
    if getattr(module.forward, "__func__", None) is nn.Sequential.forward:
        return module(arguments["x"])
    if pairs is None or not hasattr(module, "decode") or _takes_pairs(module, arguments):
        return main_output(_invoke(module, arguments, absent), width)
    encoded = _invoke(coder, arguments, absent)
    if coder is module and getattr(encoded, "shape", ())[:1] != arguments["x"].shape[:1]:
        return main_output(encoded, width)  # `forward(data)` has scored the pairs itself
    return main_output(_decode(module.decode, encoded, pairs), width)


def _takes_pairs(module: nn.Module, arguments: Arguments) -> bool:
    slots = signature(_parameters(module.forward), tuple(arguments))
    return any(slot.role in PAIRS for slot in slots.values())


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
    parameters = tuple(parameter for parameter in parameters if parameter[0] not in values)
    slots = signature(parameters, tuple(arguments))
    for name in (name for name, required in parameters if required and name not in slots):
        typed = "; typed edges make a heterogeneous graph, which is not supported" * ("type" in name)
        raise TypeError(f"forward needs `{name}`, and the task gives only {', '.join(arguments)}{typed}")
    for name, (role, side) in slots.items():
        graph = of_side(arguments, side)
        values[name] = _data(graph, absent) if role == DATA else value_of(role, graph)
    return function(**values)


def _data(graph: Arguments, absent: Collection[str]) -> Data:
    stand_ins = {name: StandIn.of(name) for name in absent}
    if "batch" not in graph:
        return Data(**graph, **stand_ins)
    return Batch(**graph, ptr=value_of("ptr", graph), **stand_ins)
