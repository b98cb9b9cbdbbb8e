"""What each input of an ONNX file means, from its name, type and shape."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from gnnguard_audit.errors import AuditError
from gnnguard_audit.models.files.onnx_file import Port
from gnnguard_audit.models.roles import ADJACENCIES, EDGE_LISTS, PAIRS, ROLES, is_named
from gnnguard_audit.query import Query
from gnnguard_audit.tasks.base import Task


@dataclass(frozen=True)
class Input:
    port: Port
    role: str
    side: int = 0  # which graph of a pair it describes


def map_inputs(
    ports: Sequence[Port], task: Task, example: Query, given: Mapping[str, str], where: object
) -> list[Input]:
    """`given` is the spec's `inputs`. The others are told by name, and then by what is left for them."""
    suffixes = ["_1", "_2"] if (task.unit, task.arity) == ("graph", 2) else [""]
    roles = [role for role in ROLES if role not in PAIRS or (task.unit, task.arity) == ("node", 2)]
    slots = {role + suffix: (role, side) for role in roles for side, suffix in enumerate(suffixes)}
    if not ports:
        cause = "it has no inputs: its graph is baked in, so it cannot be asked anything"
        raise AuditError(where, cause, "Ask for an export that takes the features and the edges.")
    for name, slot in given.items():
        if name not in [port.name for port in ports]:
            raise AuditError(where, f"it has no input `{name}`", f"Its inputs are {_listed(ports)}.")
        if slot not in slots:
            raise AuditError(where, f"`{slot}` is no role of an input", f"Choose from {', '.join(slots)}.")
    chosen = dict(given)

    def choose(options: Callable[[Port], list[str]], decisive: bool) -> None:
        for port in ports:
            if port.name in chosen:
                continue
            free = [slot for slot in options(port) if slot not in chosen.values()]
            if free and (decisive or len({slots[slot][0] for slot in free}) == 1):
                chosen[port.name] = free[0]

    def named(port: Port) -> list[str]:
        return [
            slot for slot, (role, side) in slots.items() if _named(port, role, side, len(suffixes), ports)
        ]

    def shaped(port: Port) -> list[str]:
        taken = {slots.get(slot) for slot in chosen.values()}
        return [
            slot
            for slot, (role, side) in slots.items()
            if _shaped(port, role, task, example)
            and not (role in ADJACENCIES and any((edges, side) in taken for edges in EDGE_LISTS))
            and not (role.startswith("edge_") and role not in PAIRS and ("adjacency", side) in taken)
        ]

    choose(named, True)
    for _ in ports:
        choose(shaped, False)
    if unknown := [port for port in ports if port.name not in chosen]:
        _refuse_types(ports, where)
        lines = []
        for port in ports:
            if port in unknown:
                chosen[port.name] = next((s for s in shaped(port) if s not in chosen.values()), "...")
            lines.append(f"{json.dumps(port.name)} = {json.dumps(chosen[port.name])}")
        raise AuditError(
            where,
            f"the meaning of its input{'s' * (len(unknown) > 1)} {_listed(unknown)} is not clear",
            f"Check this guess and add it beside `file`:\ninputs = {{ {', '.join(lines)} }}\n"
            f"The roles are {', '.join(slots)}.",
        )
    inputs = [Input(port, *slots[chosen[port.name]]) for port in ports]
    _check(inputs, len(suffixes), example, where)
    return inputs


def _named(port: Port, role: str, side: int, sides: int, ports: Sequence[Port]) -> bool:
    if not _typed(port, role):
        return False
    if sides == 1:
        # Beside an edge list, `src` and `dst` are the pairs to score.
        listed = role in EDGE_LISTS[1:] and any(_named(p, "edge_index", 0, 1, ()) for p in ports)
        return not listed and is_named(port.name, role)
    return is_named(port.name, role, side, [p.name for p in ports])


def _typed(port: Port, role: str) -> bool:
    ranked = port.shape is None or len(port.shape) in ROLES[role].ranks
    if role == "x" and len(port.shape or ()) == 1:  # a number a node, for an embedding
        return port.dtype.kind in "iu"
    if role == "edge_index" and port.dtype.kind == "f":
        return ranked and 2 in (port.size(-1), port.size(-2))
    return ranked and port.dtype.kind in ROLES[role].kinds


def _shaped(port: Port, role: str, task: Task, example: Query) -> bool:
    if not ROLES[role].guessed or not _typed(port, role) or port.shape is None:
        return False
    real, rank, last = port.dtype.kind == "f", len(port.shape), port.size(-1)
    square = rank > 1 and port.shape[-1] == port.shape[-2] != "?"
    if role == "x" and rank == 1:
        return task.flat_x
    if role == "x":
        return real == example.x.is_floating_point() and (last == example.x.shape[1] or not (last or square))
    if role in ("edge_index", "edge_label_index"):
        return not real and (2 in (last, port.size(-2)) or not (last or square))
    if role == "batch":
        return rank == 1 and task.unit == "graph"
    if role == "edge_weight":
        return rank == 1
    if role == "edge_attr":
        return example.edge_attr is not None and rank == 2 and last in (None, example.edge_attr.shape[-1])
    return real and (square or (last is None and port.size(-2) is None))


def _refuse_types(ports: Sequence[Port], where: object) -> None:
    kinds = [p for p in ports if re.match(r"(x|edge_index)_(dict|[a-z]{3,})|.*__.*__", p.name)]
    if len(kinds) > 2:
        cause = f"its inputs ({_listed(kinds)}) are those of a heterogeneous graph, which is not supported"
        raise AuditError(where, cause, "If they are not, give their roles in `inputs`.")


def _check(inputs: list[Input], sides: int, example: Query, where: object) -> None:
    if len({entry.side for entry in inputs if entry.role == "x"}) < sides:
        cause = f"it does not take the node features{' of two graphs' * (sides > 1)}"
        raise AuditError(where, cause, "Ask for an export of this task that takes them as an input.")
    for entry in inputs:
        width = 1 if len(entry.port.shape or ()) == 1 else entry.port.size(-1)
        if entry.role == "x" and width not in (None, example.x.shape[1]):
            cause = f"it takes {width} features a node, and the data has {example.x.shape[1]}"
            raise AuditError(where, cause, "Give a `preprocess` function that makes the features it expects.")
        if entry.role == "edge_attr" and "type" in entry.port.name.lower() and not example.edge_values():
            cause = f"it takes `{entry.port.name}`, which an audit does not carry"
            raise AuditError(where, cause, "Give the types as the data's `edge_attr`.")
        if entry.role == "edge_attr" and not example.edge_values() and (entry.port.size(1) or 1) > 1:
            cause = f"it takes edge attributes ({entry.port}), and the data has none"
            raise AuditError(where, cause, "Give a `preprocess` function that makes them.")


def _listed(ports: Sequence[Port]) -> str:
    return "; ".join(map(str, ports))
