"""Giving each input of a model a role, and each role its value. Torch and ONNX models share these rules."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from gnnguard_audit.core.graph import as_edge_weights
from gnnguard_audit.models.binding.roles import ADJACENCIES, is_named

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


def of_side(arguments: Arguments, side: int | None) -> dict[str, Tensor]:
    """One graph's tensors, under their roles."""
    suffix = str(Slot("", side))
    return {name.removesuffix(suffix): value for name, value in arguments.items() if name.endswith(suffix)}


def value_of(role: str, graph: Arguments) -> Tensor | int | None:
    """From one graph's tensors. None for edge values that the graph does not have."""
    if role in graph:
        return graph[role]
    nodes = graph["x"].shape[0]
    match role:
        case "edge_source" | "edge_target":
            return graph["edge_index"][int(role == "edge_target")]
        case "pair_source" | "pair_target":
            return graph["edge_label_index"][int(role == "pair_target")]
        case "edge_attr":
            return graph.get("edge_weight")
        case "edge_weight":
            return as_edge_weights(graph.get("edge_attr"))
        case "num_nodes":
            return nodes
        case _ if role in ADJACENCIES:
            return _adjacency(role, graph, nodes)
    batch = graph["batch"] if "batch" in graph else graph["x"].new_zeros(nodes, dtype=torch.long)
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
