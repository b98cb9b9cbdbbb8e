"""What each input of an ONNX file means, from its name, type and shape."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from gnnguard_audit.core.conversion import LABELS, LOADER_IDS
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.schema import Kind, Schema
from gnnguard_audit.core.task import Level
from gnnguard_audit.models.binding.binder import Slot, attribute_slots, bind
from gnnguard_audit.models.binding.roles import (
    ADJACENCIES,
    EDGE_LISTS,
    PAIRS,
    RELATION,
    ROLES,
    attribute_for,
    is_named,
    plain_words,
)
from gnnguard_audit.models.binding.uncarried import UncarriedError
from gnnguard_audit.models.onnx.file import Port


@dataclass(frozen=True)
class BoundPort:
    port: Port
    role: str
    side: int  # which graph of a pair it describes


@dataclass(frozen=True)
class _Port:
    port: Port
    level: Level
    example: Query
    beside_edge_list: bool

    @property
    def name(self) -> str:
        return self.port.name

    def accepts(self, slot: Slot) -> bool:
        # Beside an edge list, `src` and `dst` are the pairs to score.
        return _typed(self.port, slot.role) and not (self.beside_edge_list and slot.role in EDGE_LISTS[1:])

    def guesses(self, free: Sequence[Slot], taken: Collection[Slot]) -> list[Slot]:
        return [
            Slot(role, side)
            for role, side in free
            if _shaped(self.port, role, self.level, self.example)
            and not (role in ADJACENCIES and any((edges, side) in taken for edges in EDGE_LISTS))
            and not (role.startswith("edge_") and role not in PAIRS and ("adjacency", side) in taken)
        ]


def bind_ports(
    ports: Sequence[Port], level: Level, example: Query, declared: Mapping[str, str], where: object
) -> list[BoundPort]:
    """`declared` is the spec's `inputs`."""
    sides = (0, 1) if (level.unit, level.arity) == ("graph", 2) else (None,)
    given, schema = list(level.arguments(example.asking(example.items[:2]))), example.schema
    roles = [role for role in ROLES if _offered(role, given, schema)]
    slots = {str(Slot(role, side)): Slot(role, side) for role in roles for side in sides}
    usual, names = list(slots.values()), [port.name for port in ports]
    slots |= {name: Slot(name) if len(sides) == 1 else Slot(name[:-2], int(name[-1]) - 1) for name in given}
    if not ports:
        cause = "it has no inputs: its graph is baked in, so it cannot be asked anything"
        raise AuditError(where, cause, "Ask for an export that takes the features and the edges.")
    if not declared and not any(_typed(port, role) for port in ports for role in ROLES):
        cause = f"it takes no graph: its inputs ({_listed(ports)}) can hold neither nodes nor edges"
        raise AuditError(where, cause, "Check that this is the file of a graph neural network.")
    for name, slot in declared.items():
        if name not in [port.name for port in ports]:
            raise AuditError(where, f"it has no input `{name}`", f"Its inputs are {_listed(ports)}.")
        if slot not in slots:
            raise AuditError(where, f"`{slot}` is no role of an input", f"Choose from {', '.join(slots)}.")
    listed = len(sides) == 1 and any(
        _typed(p, "edge_index") and is_named(p.name, "edge_index") for p in ports
    )
    inputs = [_Port(port, level, example, listed) for port in ports]
    known = {name: slots[name] for name in names if name in given}
    known |= (
        typed_slots(names, given, schema)
        if schema.typed
        else attribute_slots(names, given * (len(sides) == 1))
    )
    known |= {name: slots[slot] for name, slot in declared.items()}
    _refuse_absent([name for name in names if name not in known], schema, where)
    bound = bind(inputs, usual, known)
    if unknown := [each for each in inputs if each.name not in bound]:
        if not schema.typed:
            _refuse_types(ports, where)
        for each in unknown:
            free = [slot for slot in usual if slot not in bound.values()]
            bound[each.name] = [*each.guesses(free, bound.values()), Slot("...")][0]
        unclear = _listed([each.port for each in unknown])
        guess = ", ".join(f"{json.dumps(port.name)} = {json.dumps(str(bound[port.name]))}" for port in ports)
        raise AuditError(
            where,
            f"the meaning of its input{'s' * (len(unknown) > 1)} {unclear} is not clear",
            f"Check this guess and add it beside `file`:\ninputs = {{ {guess} }}\n"
            f"The roles are {', '.join(slots)}.",
        )
    found = [BoundPort(port, bound[port.name].role, bound[port.name].side or 0) for port in ports]
    _check(found, len(sides), example, where)
    return found


def typed_slots(names: Sequence[str], arguments: Sequence[str], schema: Schema) -> dict[str, Slot]:
    """The inputs whose names hold a type of a heterogeneous graph, and perhaps an attribute beside it."""
    bound = {}
    for name in names:
        fitting = []
        for argument in arguments:
            attribute, kind = schema.parse(argument)
            for spelling in _spellings(kind):
                rest = _without(plain_words(name), spelling)
                bare = "x" if isinstance(kind, str) else "edge_index"
                if rest is not None and (is_named(rest, attribute) if rest else attribute == bare):
                    fitting.append(argument)
        if name in arguments or len(set(fitting)) == 1:
            bound[name] = Slot(name if name in arguments else fitting[0])
    return bound


def _spellings(kind: Kind | None) -> list[list[str]]:
    if kind is None:
        return []
    parts = [(kind,)] if isinstance(kind, str) else [kind, kind[::2], (kind[0], "to", kind[2]), kind[1:2]]
    return [plain_words("_".join(part)) for part in parts]


def _without(words: list[str], part: list[str]) -> str | None:
    """The other words, if those of the part stand together among them."""
    starts = (i for i in range(len(words)) if words[i : i + len(part)] == part)
    return next(("_".join(words[:i] + words[i + len(part) :]) for i in starts), None)


def _offered(role: str, given: Collection[str], schema: Schema) -> bool:
    if role in (RELATION, "triples"):
        return RELATION in given
    if role in PAIRS:
        return "edge_label_index" in given or role in given
    return not schema.typed and (role != "x" or "x" in given or "x_1" in given)


def _refuse_absent(names: Sequence[str], schema: Schema, where: object) -> None:
    absent = [name for name in (*schema.absent, LOADER_IDS) if not LABELS.fullmatch(name)]
    for name in names:
        if "type" in name.lower() or not any(
            is_named(name, role) for role in ROLES if role not in (RELATION, "triples")
        ):
            inside = (
                a for a in absent if schema.typed and _without(plain_words(name), plain_words(a)) is not None
            )
            if attribute := attribute_for(name, absent) or next(inside, None):
                error = UncarriedError(attribute)
                raise error.explained(where) from error


def _typed(port: Port, role: str) -> bool:
    ranked = port.shape is None or len(port.shape) in ROLES[role].ranks
    if role == "x" and len(port.shape or ()) == 1:  # a number a node, for an embedding
        return port.dtype.kind in "iu"
    if role == "edge_index" and port.dtype.kind == "f":
        return ranked and 2 in (port.size(-1), port.size(-2))
    return ranked and port.dtype.kind in ROLES[role].kinds


def _shaped(port: Port, role: str, level: Level, example: Query) -> bool:
    if not ROLES[role].guessed or not _typed(port, role) or port.shape is None:
        return False
    real, rank, last = port.dtype.kind == "f", len(port.shape), port.size(-1)
    square = rank > 1 and port.shape[-1] == port.shape[-2] != "?"
    if role == "x" and rank == 1:
        return example.tensors()["x"].dim() == 1
    if role == "x":
        return real == example.tensors()["x"].is_floating_point() and (
            last == _width(example) or not (last or square)
        )
    if role in ("edge_index", "edge_label_index"):
        return not real and (2 in (last, port.size(-2)) or not (last or square))
    if role == "batch":
        return rank == 1 and level.unit == "graph"
    if role == "edge_weight":
        return rank == 1
    if role == "edge_attr":
        values = example.edge_values().get(role)
        return values is not None and rank == 2 and last in (None, values.shape[-1])
    return real and (square or (last is None and port.size(-2) is None))


def _refuse_types(ports: Sequence[Port], where: object) -> None:
    kinds = [p for p in ports if re.match(r"(x|edge_index)_(dict|[a-z]{3,})|.*__.*__", p.name)]
    if len(kinds) > 2:
        cause = f"its inputs ({_listed(kinds)}) are those of a heterogeneous graph, and the data has one type"
        raise AuditError(where, cause, "If they are not, give their roles in `inputs`.")


def _check(inputs: list[BoundPort], sides: int, example: Query, where: object) -> None:
    needs_x = example.simple and not example.schema.indexed
    if needs_x and len({entry.side for entry in inputs if entry.role == "x"}) < sides:
        cause = f"it does not take the node features{' of two graphs' * (sides > 1)}"
        raise AuditError(where, cause, "Ask for an export of this task that takes them as an input.")
    for entry in inputs:
        width = 1 if len(entry.port.shape or ()) == 1 else entry.port.size(-1)
        if entry.role == "x" and width not in (None, _width(example)):
            cause = f"it takes {width} features a node, and the data has {_width(example)}"
            raise AuditError(where, cause, "Give a `preprocess` function that makes the features it expects.")
        if entry.role == "edge_attr" and "type" in entry.port.name.lower() and not example.edge_values():
            cause = f"it takes `{entry.port.name}`, and the data has no such attribute"
            raise AuditError(where, cause, "Give the types as the data's `edge_type`.")
        if entry.role == "edge_attr" and not example.edge_values() and (entry.port.size(1) or 1) > 1:
            cause = f"it takes edge attributes ({entry.port}), and the data has none"
            raise AuditError(where, cause, "Give a `preprocess` function that makes them.")


def _width(example: Query) -> int:
    return example.tensors()["x"].shape[1:].numel()


def _listed(ports: Sequence[Port]) -> str:
    return "; ".join(map(str, ports))
