"""The graphs, labels and splits in a script's variables, and the line at which each is complete."""

import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from types import FrameType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from gnnguard_audit.core.conversion import LABELS
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.recipes.script.monitoring import Line, line_of
from gnnguard_audit.tasks.labelled import is_graph
from gnnguard_audit.usercode.sources import file_of

Route = tuple[str | int, ...]  # a variable, and the keys or attributes that lead on from it
DEPTH, MOST_PARTS, MOST_ATTRIBUTES = 2, 16, 64
# The attributes of a graph that say what is trained on.
SUPERVISION = re.compile(r"y|adj_t|.*(mask|edge|label).*")
_SPLITS = {
    "train": r"train(ing)?|tr|trn",
    "val": r"val|valid|validation|dev|va",
    "test": r"test(ing)?|te|tst",
}


def variables(frame: FrameType) -> Iterator[tuple[Route, Any]]:
    for name, value in {**frame.f_globals, **frame.f_locals}.items():
        if not name.startswith("__"):
            yield from _within((name,), value)


def _within(route: Route, value: Any) -> Iterator[tuple[Route, Any]]:
    yield route, value
    if len(route) <= DEPTH:
        for key, part in parts_of(value).items():
            yield from _within((*route, key), part)


def parts_of(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, dict | list | tuple):
        if len(value) > MOST_PARTS:
            return {}
        parts = value if isinstance(value, dict) else dict(enumerate(value))
        return {key: part for key, part in parts.items() if isinstance(key, str | int)}
    home = sys.modules.get(type(value).__module__)
    if isinstance(value, SimpleNamespace) or (file_of(home) and not is_graph(value)):
        named = [(name, part) for name, part in getattr(value, "__dict__", {}).items() if name[0] != "_"]
        return dict(named[:MOST_ATTRIBUTES])
    return {}


def stores_by_type(graph: Any) -> dict[Any, Any]:
    """What belongs to the whole graph is under None, as all of a plain graph is."""
    typed = [*graph.node_items(), *graph.edge_items()] if isinstance(graph, HeteroData) else []
    return {None: graph.stores[0], **dict(typed)}


def split_named(text: str) -> str | None:
    """The one split that a name, or a line of code, speaks of."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
    found = [name for name, forms in _SPLITS.items() if any(re.fullmatch(forms, word) for word in words)]
    return found[0] if len(found) == 1 else None


def is_graph_list(value: Any) -> bool:
    """A data set is not asked for an item, since that may draw random numbers."""
    if isinstance(value, list):
        return bool(value) and is_graph(value[0])
    return isinstance(value, torch.utils.data.Dataset) and hasattr(value, "__len__")


def is_column(value: Any) -> bool:
    """Whether it could be labels, a mask or a list of rows."""
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], int | np.integer)
    if isinstance(value, np.ndarray):
        return value.ndim == 1 and value.dtype.kind in "biu"
    return (
        type(value) is Tensor
        and value.layout == torch.strided
        and value.dim() in (1, 2)
        and not value.requires_grad
    )


@dataclass(frozen=True)
class Held:
    value: Any
    state: object  # changes when the value does
    route: Route
    line: Line | None  # the first before which it had that state. None if that line ran more than once
    names: tuple[str, ...]  # all that it went by
    # Of a graph whose labels were complete before its edges were: how it was held then.
    earlier: Held | None = None
    is_bound: bool = True  # some variable still holds it

    @property
    def split(self) -> str | None:
        return next(filter(None, map(split_named, self.names)), None)


class Holdings:
    def __init__(self) -> None:
        self.by_id: dict[int, Held] = {}

    def look(self, frame: FrameType, new_line: bool = True) -> None:
        for route, value in variables(frame):
            if (state := _state(value)) is None:
                continue
            known = self.by_id.get(id(value))
            names = tuple(dict.fromkeys([*(known.names if known else ()), ".".join(map(str, route))]))
            if known and known.state == state:
                self.by_id[id(value)] = replace(known, names=names)
                continue
            labels_stay = known and is_graph(value) and _labels(known.state) == _labels(state)
            earlier = (known.earlier or known) if known and labels_stay else None
            self.by_id[id(value)] = Held(
                value, state, route, line_of(frame) if new_line else None, names, earlier
            )


def _labels(state: Any) -> list[Any]:
    return [entry for entry in state if LABELS.fullmatch(entry[0])]


def _state(value: Any) -> object:
    if is_graph(value):
        stores = (store.items() for store in value.stores)
        return [(k, _state(v)) for items in stores for k, v in items if SUPERVISION.fullmatch(str(k))]
    if type(value) is Tensor and is_column(value):
        return id(value), 0 if value.is_inference() else value._version
    if isinstance(value, np.ndarray):
        return digest(value) if is_column(value) else None
    if isinstance(value, list):
        return len(value) if is_column(value) or is_graph_list(value) else None
    return id(value) if is_graph_list(value) else None
