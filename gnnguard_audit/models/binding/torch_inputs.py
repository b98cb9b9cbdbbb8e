"""Calling somebody's torch module in the form that its `forward` expects."""

import functools
import inspect
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from gnnguard_audit.core.conversion import LABELS
from gnnguard_audit.core.graph import EDGE_VALUES
from gnnguard_audit.core.schema import Schema
from gnnguard_audit.models.binding.binder import Arguments, Slot, attribute_slots, bind, of_side, value_of
from gnnguard_audit.models.binding.decoders import decoded, decoder_of, scoring_layers, spare_decoder
from gnnguard_audit.models.binding.matrices import check_takes_edge_list
from gnnguard_audit.models.binding.outputs import main_output
from gnnguard_audit.models.binding.parameters import Parameters, parameters_of
from gnnguard_audit.models.binding.pyg_forms import as_data, by_type, of_asked_type, sparse_edges
from gnnguard_audit.models.binding.roles import ADJACENCIES, PAIRS, RELATION, attribute_for, is_named
from gnnguard_audit.models.binding.uncarried import OPTIONAL, StandIn, UncarriedError

DATA = "data"  # the role of a parameter that takes a whole `Data`
# Inputs that can be computed from a level's tensors. Only a required parameter gets one.
DERIVED = ("pair_source", "pair_target", "batch", "num_nodes", "num_graphs", "edge_attr", "edge_weight")
EMBEDDERS = ("encode", "embed", "get_embedding", "get_embeddings")
PLAIN = Schema()


def call(module: nn.Module, arguments: Arguments, width: int, schema: Schema = PLAIN) -> Tensor:
    """The module's output for a level's `arguments`. An answer has `width` columns.

    Raises UncarriedError if the module computes with an attribute that is absent. Labels and splits are left
    out unless it fails without them, since many a `forward` only adds a loss where it has labels.
    """
    inputs = by_type(arguments, schema)
    absent = [name for name in schema.absent if schema.typed or not inputs.keys() & {name, f"{name}_1"}]

    def without(names: Sequence[str]) -> Tensor:
        return _call(module, inputs, width, replace(schema, absent=tuple(names)))

    try:
        return without([name for name in absent if not LABELS.fullmatch(name)])
    except AttributeError, KeyError, TypeError:
        if schema.absent:
            with suppress(AttributeError, KeyError, TypeError, RuntimeError):
                without([*absent, *(name for name in OPTIONAL if name not in inputs)])
        raise
    except NotImplementedError:
        # A Lightning module often has no `forward`, and only holds the network.
        inner = [part for part in module.children() if next(part.parameters(), None) is not None]
        if len(inner) != 1:
            raise
        return call(inner[0], arguments, width, schema)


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
        if Slot("pair_source") in spare:  # all that a ranking needs
            spare = [Slot("pair_source")]
        return spare[:1] if self.required else []


@functools.lru_cache(maxsize=256)
def signature(parameters: Parameters, arguments: tuple[str, ...], indexed: bool = False) -> dict[str, Slot]:
    """The slot of each parameter that gets a value. It follows from the names alone, so a target and its
    twins share one."""
    sides = (0, 1) if "x_1" in arguments else (None,)
    given = tuple(Slot(name[:-2], int(name[-1]) - 1) if len(sides) == 2 else Slot(name) for name in arguments)
    inputs = [_Parameter(name, required, given) for name, required in parameters]
    names, required = [each.name for each in inputs], [each.name for each in inputs if each.required]
    first, known = required[: len(sides)], attribute_slots(names, arguments) if len(sides) == 1 else {}
    tensors = any(is_named(name, *slot, names) for name in first for slot in given if slot.role != "batch")
    tensors |= any(name in known for name in first) or "pair_source" in arguments
    like_data = all(re.match("(batch.*)?data|graph$|g$", name) for name in first)
    if len(first) == len(sides) and (like_data or (first == required and not tensors)):
        known |= {name: Slot(DATA, side) for name, side in zip(first, sides, strict=True)}
    if indexed and "edge_label_index" in arguments:
        known |= _two_ends([name for name in required if name not in known])
    derived = [role for role in DERIVED if role not in PAIRS or "edge_label_index" in arguments]
    more = [Slot(role) for role in derived if len(sides) == 1 and role not in arguments]
    return bind(inputs, [*more, *given], known)


def _two_ends(names: Sequence[str]) -> dict[str, Slot]:
    """Where nodes are known by their numbers, two parameters that name no part of a graph take a pair's."""
    parts = ("x", "edge_index", "edge_label_index", *ADJACENCIES)
    if len(names) != 2 or any(name != "h" and is_named(name, role) for name in names for role in parts):
        return {}
    backwards = is_named(names[0], "pair_target") or is_named(names[1], "pair_source")
    return dict(
        zip(names[::-1] if backwards else names, (Slot("pair_source"), Slot("pair_target")), strict=True)
    )


def _call(module: nn.Module, inputs: Mapping[str, Any], width: int, schema: Schema) -> Tensor:
    def answer(output: Any, width: int | None = width) -> Tensor:
        return main_output(of_asked_type(output, inputs, schema), width)

    pairs, coder = inputs.get("edge_label_index"), getattr(module, "encode", module)
    if getattr(module.forward, "__func__", None) is nn.Sequential.forward:
        return module(inputs["x"])
    if pairs is None and not isinstance(schema.asked, str):
        return answer(_invoke(module if "pair_source" in inputs else _embedder(module), inputs, schema), None)
    if pairs is None:
        return answer(_invoke(module, inputs, schema))
    roles = {
        slot.role for slot in signature(parameters_of(module.forward), tuple(inputs), schema.indexed).values()
    }
    if roles.intersection(PAIRS):
        return answer(_invoke(module, inputs, schema))
    if not hasattr(module, "decode"):
        with scoring_layers(module, width) as unused:
            raw = _invoke(module, inputs, schema)
        output = answer(raw)
        if unused and output.dim() == 2 and output.shape[1] > max(2, width):  # they are embeddings
            decode = spare_decoder(module, unused)
            return answer(
                decoded(decode, raw if isinstance(raw, dict) else output, pairs, inputs.get(RELATION), schema)
            )
        scores_edges = schema.relations and DATA not in roles and output.dim() == 1
        triples = {"edge_index": pairs, "edge_type": inputs.get(RELATION)}
        return answer(_invoke(module, {**inputs, **triples}, schema)) if scores_edges else output
    encoded, first = _invoke(coder, inputs, schema), next(iter(inputs.values()))
    of_nodes = (
        isinstance(encoded, dict) if schema.typed else getattr(encoded, "shape", ())[:1] == first.shape[:1]
    )
    if coder is module and not of_nodes:
        return answer(encoded)  # `forward(data)` has scored the pairs itself
    return answer(decoded(decoder_of(module), encoded, pairs, inputs.get(RELATION), schema))


def _embedder(module: nn.Module) -> Any:
    """What gives an encoder's embeddings. `DeepGraphInfomax.forward` would also corrupt the graph."""
    method = next(
        (getattr(module, name) for name in EMBEDDERS if inspect.ismethod(getattr(module, name, None))), None
    )
    passes_on = not parameters_of(module.forward) and isinstance(getattr(module, "encoder", None), nn.Module)
    return method or (module.encoder if passes_on else module)


def _invoke(function: Any, inputs: Mapping[str, Any], schema: Schema) -> Any:
    signed = function.forward if isinstance(function, nn.Module) else function
    parameters = parameters_of(signed)
    if not parameters:  # a wrapper that passes everything on, as PyG's `GAE.encode` and `Sequential` do
        owner = getattr(signed, "__self__", None)
        wrapper = not hasattr(signed, "schema") and bool(inspect.signature(signed).parameters)
        if not wrapper and schema.indexed and not isinstance(schema.asked, str):
            return function()  # a table of embeddings, with no graph
        if not wrapper:
            raise TypeError("it takes no input, so its graph is built in: make `forward` take the graph")
        if not isinstance(inner := getattr(owner, "encoder", None), nn.Module):
            return function(*(value for name, value in inputs.items() if not name.startswith(EDGE_VALUES)))
        parameters = parameters_of(inner.forward)
    values: dict[str, Any] = {}
    constants = dict(schema.constants)
    for name in (name for name, _ in parameters if name not in inputs):
        if constant := attribute_for(name, constants):
            values[name] = constants[constant]
        elif attribute := attribute_for(name, schema.absent, "x_1" in inputs):
            # TorchScript would take a stand-in for an empty tensor, and a triple cannot be bound without one.
            if hasattr(signed, "schema") or (attribute == "edge_type" and dict(parameters)[name]):
                raise UncarriedError(attribute)
            values[name] = StandIn.of(attribute)
    parameters = tuple(parameter for parameter in parameters if parameter[0] not in values)
    slots = signature(parameters, tuple(inputs), schema.indexed)
    for name in (name for name, required in parameters if required and name not in slots):
        for stand_in in (value for value in values.values() if isinstance(value, StandIn)):
            raise UncarriedError(stand_in.attribute)
        raise TypeError(f"forward needs `{name}`, and the task gives only {', '.join(inputs)}")
    weighted = "edge_weight" in inputs and Slot("edge_weight") not in slots.values()
    for name, (role, side) in slots.items():
        graph = of_side(inputs, side)
        if role == "edge_index" and schema.sparse and (weighted or not is_named(name, role)):
            values[name] = sparse_edges(graph, schema)
        else:
            values[name] = as_data(graph, schema) if role == DATA else value_of(role, graph)
    try:
        return function(**values)
    except RuntimeError, ValueError, IndexError, AssertionError:
        if "edge_index" in inputs and not schema.typed:
            check_takes_edge_list(function, values, slots, inputs, schema)
        raise
