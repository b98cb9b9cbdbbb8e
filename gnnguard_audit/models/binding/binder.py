"""Giving each input of a model a role, and each role its value. Torch and ONNX models share these rules."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from gnnguard_audit.core.graph import as_edge_weights
from gnnguard_audit.models.binding.roles import ADJACENCIES, RELATION, ROLES, attribute_for, is_named

Arguments = Mapping[str, Tensor]  # as `Level.arguments` gives them


class Slot(NamedTuple):
    """What an input can be given."""

    role: str
    side: int | None = None  # in a pair of graphs: 0 or 1

    def __str__(self) -> str:
        return self.role if self.side is None else f"{self.role}_{self.side + 1}"


class Input(Protocol):
    @property
    def name(self) -> str: ...

    def accepts(self, slot: Slot) -> bool:
        """Whether it can take a slot that it is named after."""

    def guesses(self, free: Sequence[Slot], taken: Collection[Slot]) -> list[Slot]:
        """The free slots that it could be meant for, where its name says nothing."""


def bind(inputs: Sequence[Input], slots: Sequence[Slot], known: Mapping[str, Slot]) -> dict[str, Slot]:
    """By name first, and then by elimination. An input whose meaning stays open is left out."""
    bound, names = dict(known), [each.name for each in inputs]

    def free() -> list[Slot]:
        return [slot for slot in slots if slot not in bound.values()]

    for each in (each for each in inputs if each.name not in bound):
        named = (slot for slot in free() if each.accepts(slot) and is_named(each.name, *slot, names))
        if slot := next(named, None):
            bound[each.name] = slot
    for _ in inputs:  # each guess may settle another
        for each in (each for each in inputs if each.name not in bound):
            guesses = each.guesses(free(), bound.values())
            if len({slot.role for slot in guesses}) == 1:
                bound[each.name] = guesses[0]
    return bound


def attribute_slots(names: Sequence[str], arguments: Collection[str]) -> dict[str, Slot]:
    """The inputs that are named after the data's further attributes, or after a triple's relation."""
    attributes, bound = [name for name in arguments if name not in ROLES], dict[str, Slot]()
    has_edges = any(is_named(name, "edge_index") for name in names)
    for name in names:
        attribute = attribute_for(name, attributes)
        if RELATION in arguments and is_named(name, "triples"):
            attribute = "triples"
        elif RELATION in arguments and (attribute == "edge_type" or is_named(name, RELATION)):
            of_graph = (has_edges and is_named(name, "edge_type")) or name in ("etype", "etypes")
            attribute = "edge_type" if of_graph else RELATION
        if attribute and Slot(attribute) not in bound.values():
            bound[name] = Slot(attribute)
    if len(names) == 3 and bound.get(names[1]) == Slot(RELATION) and not has_edges:
        ends = ("pair_source", RELATION, "pair_target")
        if not is_named(names[0], "edge_label_index"):  # a head, a relation and a tail, by any names
            return dict(zip(names, map(Slot, ends), strict=True))
    return bound


def of_side(arguments: Mapping[str, Any], side: int | None) -> dict[str, Any]:
    """One graph's tensors, under their roles."""
    suffix = str(Slot("", side))
    return {name.removesuffix(suffix): value for name, value in arguments.items() if name.endswith(suffix)}


def value_of(role: str, graph: Mapping[str, Any]) -> Any:
    """From one graph's tensors, or dicts of them by type. None for edge values that it does not have."""
    if role in graph:
        return graph[role]
    first = next(iter(graph.values()))  # an attribute of the nodes
    if isinstance(first, dict) and role == "num_graphs":
        return max(int(batch.max()) for batch in graph["batch"].values() if len(batch)) + 1
    nodes: Any = None if isinstance(first, dict) else first.shape[0]
    match role:
        case "triples":
            return torch.stack(
                [graph["edge_label_index"][0], graph[RELATION], graph["edge_label_index"][1]], 1
            )
        case "edge_source" | "edge_target":
            return graph["edge_index"][int(role == "edge_target")]
        case "pair_source" | "pair_target":
            return graph["edge_label_index"][int(role == "pair_target")]
        case "edge_attr":
            return graph.get("edge_weight")
        case "edge_weight":
            return None if nodes is None else as_edge_weights(graph.get("edge_attr"))
        case "num_nodes":
            return nodes
        case _ if nodes is None:
            return None
        case _ if role in ADJACENCIES:
            return _adjacency(role, graph, nodes)
    batch = graph["batch"] if "batch" in graph else first.new_zeros(nodes, dtype=torch.long)
    if role == "batch":
        return batch
    sizes = batch.bincount()
    return sizes.shape[0] if role == "num_graphs" else torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])


def _adjacency(role: str, graph: Arguments, nodes: int) -> Tensor:
    weights = graph.get("edge_weight", torch.ones(graph["edge_index"].shape[1]))
    adjacency = torch.zeros(nodes, nodes).index_put_(tuple(graph["edge_index"]), weights, True)
    if role == "adjacency_gcn":  # Kipf and Welling's, with each node's incoming edges in its row
        scale = adjacency.fill_diagonal_(1).sum(0).rsqrt()
        adjacency.mul_(scale).mul_(scale[:, None])
    return adjacency if role == "adjacency" else adjacency.T
