"""Attributes of the data that a query does not carry, such as `pos` and `edge_type`.

A model gets a stand-in for each, which raises when it is computed with. So one that needs the attribute is
refused by its name, and one that only unpacks or moves it runs as usual.
"""

import re
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.graph import as_edge_weights
from gnnguard_audit.core.names import words_of
from gnnguard_audit.models.binding.roles import ADJACENCIES, SIDES, is_named
from gnnguard_audit.settings.recipe import Architecture

LABELS = re.compile(r"y|labels?|(train|val|valid|test)_(mask|idx|index|y)|.*edge_label(_index)?")
# A `Data` gives None for these where it lacks them, so the error that follows would not name them.
OPTIONAL = ("pos", "time", "face")
# What a parameter for an attribute is also called.
ALIASES = {
    "edgetype": "etypes?|types?|(edge)?rel(ation)?(type)?s?",
    "edgetime": "t|ts|time(stamp)?s?",
    "pos": "positions?|coord(inate)?s?",
    "weight": "edgeweights?",
    "weights": "edgeweights?",
    "edgeweights": "edgeweight",
}
SIDE_MARKS = {"0", *SIDES[1], *SIDES[2]}
MOVES = {"to", "cpu", "cuda", "float", "double", "long", "clone", "detach", "contiguous", "__deepcopy__"}


class UncarriedError(Exception):
    remedy = (
        "An audit asks with `x`, `edge_index`, `edge_attr` and `edge_weight` alone. Put its values in one of"
        " those, and let `forward` read them there. If the model was never given it, delete it from the data."
    )

    def __init__(self, attribute: str) -> None:
        super().__init__(f"it reads `{attribute}`, which an audit does not carry")


class StandIn(Tensor):
    attribute: str

    @classmethod
    def of(cls, attribute: str) -> "StandIn":
        made = torch.empty(0).as_subclass(cls)
        made.attribute = attribute
        return made

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        values = [*args, *(kwargs or {}).values()]
        values += [part for value in values if isinstance(value, list | tuple) for part in value]
        found = next(value for value in values if isinstance(value, cls))
        if getattr(func, "__name__", "") in MOVES and found is args[0]:
            return found
        raise UncarriedError(found.attribute)

    def __getattr__(self, name: str) -> Any:
        """It may stand for a list or a text, whose methods a tensor lacks."""
        raise AttributeError(name) if name.startswith("_") else UncarriedError(self.attribute)


def attribute_for(parameter: str, attributes: Iterable[str], sides: bool) -> str | None:
    """The attribute that a parameter of `forward` is named after; with `sides`, for one graph of two."""
    if any(is_named(parameter, role) for role in ADJACENCIES):  # PyG's layers take `edge_index` there too
        return None
    words = words_of(parameter)
    names = {"".join(words), "".join(word for word in words if not (sides and word in SIDE_MARKS))}
    for attribute in attributes:
        own = "".join(words_of(attribute))
        if own and any(re.fullmatch(f"(node)?{own}s?|{ALIASES.get(own, own)}", name) for name in names):
            return attribute
    return None


def check_stock_weights(blueprint: object, dataset: Dataset, where: object) -> None:
    """A stock GCN reads `edge_weight` alone, and scripts often hand it weights that have another name."""
    graph = dataset.graph
    if (
        not isinstance(blueprint, Architecture)
        or blueprint.kind != "gcn"
        or "edge_weight" in graph.edge_values()
    ):
        return
    single = as_edge_weights(graph.edge_values().get("edge_attr"))
    name = "edge_attr" if single is not None and single.is_floating_point() else None
    if name := name or attribute_for("edge_weight", dataset.attributes, False):
        cause = f"it is a stock GCN, which may or may not have had the data's `{name}` as its edge weights"
        remedy = (
            "If it had, give them as `edge_weight` (in tables, `columns.weight`). If not, leave them out of"
            " the data (in tables, `columns.edge_features = []`), or declare the model by `build`."
        )
        raise AuditError(where, cause, remedy)
