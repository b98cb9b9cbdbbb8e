"""Attributes of the data that a query does not carry.

A model gets a stand-in for each, which raises when it is computed with. That is how an audit finds what the
target reads, so that no suspect or service is sent anything else. A model that only unpacks or moves the
attribute runs as usual.
"""

import json
from typing import Any

import torch
from torch import Tensor

from gnnguard_audit.core.conversion import LOADER_IDS
from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.graph import as_edge_weights
from gnnguard_audit.models.binding.roles import attribute_for
from gnnguard_audit.settings.recipe import Architecture

# A `Data` gives None for these where it lacks them, so the error that follows would not name them.
# A model that trained in mini-batches may also read the nodes' numbers, which only its loader added.
OPTIONAL = ("pos", "time", "face", LOADER_IDS)
MOVES = {"to", "cpu", "cuda", "float", "double", "long", "clone", "detach", "contiguous", "__deepcopy__"}


class UncarriedError(Exception):
    def __init__(self, attribute: str) -> None:
        super().__init__(f"it reads `{attribute}`, which this audit does not carry")
        self.attribute = attribute

    def explained(self, where: object) -> AuditError:
        remedy = (
            "Models are asked with what the target reads. Labels, splits, text and lists of node numbers are"
            " never among that. To add a tensor that has a row for each node, edge or graph, put"
            f" `attributes = [{json.dumps(self.attribute)}]` under [data]."
        )
        return AuditError(where, str(self), remedy)


class StandIn(Tensor):
    attribute: str

    @classmethod
    def of(cls, attribute: str) -> StandIn:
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


def check_stock_weights(blueprint: object, dataset: Dataset, where: object) -> None:
    """A stock GCN reads `edge_weight` alone, and scripts often hand it weights that have another name."""
    graph = dataset.graph
    if type(blueprint) is not Architecture or blueprint.kind != "gcn" or "edge_weight" in graph.edge_values():
        return
    single = as_edge_weights(graph.edge_values().get("edge_attr"))
    name = "edge_attr" if single is not None and single.is_floating_point() else None
    if name := name or attribute_for("edge_weight", graph.schema.absent):
        cause = f"it is a stock GCN, which may or may not have had the data's `{name}` as its edge weights"
        remedy = (
            "If it had, give them as `edge_weight` (in tables, `columns.weight`). If not, leave them out of"
            " the data (in tables, `columns.edge_features = []`), or declare the model by `build`."
        )
        raise AuditError(where, cause, remedy)
