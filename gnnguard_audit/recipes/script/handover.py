"""Putting other labels and splits in the place of a script's own, while it runs."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from gnnguard_audit.core.conversion import store_of
from gnnguard_audit.core.schema import NODE, Kind
from gnnguard_audit.recipes.script.loaders import Site
from gnnguard_audit.recipes.script.monitoring import Line, line_of
from gnnguard_audit.recipes.script.variables import SUPERVISION, Held, Route, parts_of, stores_by_type
from gnnguard_audit.tasks.labelled import SPLITS, is_graph, label_name


@dataclass(frozen=True)
class Variable:
    """Before that line first runs, the variable holds a part of the data as the model is trained on it."""

    line: Line
    route: Route
    holds: Literal["graph", "graphs", "rows", "labels"]
    split: str | None = None


@dataclass(frozen=True)
class Handover:
    """Where a script holds its data."""

    variables: tuple[Variable, ...] = ()
    loaders: tuple[tuple[Site, tuple[str | None, ...]], ...] = ()  # the split of each that is made there
    labelled: Kind = NODE  # the type whose rows the masks mark

    def __bool__(self) -> bool:
        return bool(self.variables or self.loaders)

    def change_variables(self, source: Any, frame: FrameType) -> None:
        """Before the frame's line runs."""
        line = line_of(frame)
        for variable in (each for each in self.variables if each.line == line):
            with suppress(KeyError):  # another branch has led there. A later check sees what that did
                self._replace(frame, variable, source)

    def change_loader(self, source: Any, site: Site, number: int, arguments: dict[str, Any]) -> None:
        splits = dict(self.loaders).get(site, (None,))
        if (split := splits[number % len(splits)]) and split in source:
            arguments["dataset"] = _Graphs(source[split], arguments["dataset"])
            if hasattr(arguments.get("sampler"), "indices"):
                arguments.update(sampler=None, shuffle=True)

    def _replace(self, frame: FrameType, variable: Variable, source: Any) -> None:
        *way, last = variable.route
        holder: Any = frame.f_locals if variable.route[0] in frame.f_locals else frame.f_globals
        parts = holder
        for key in way:
            parts = parts_of(holder := parts[key])
        held = parts[last]
        if variable.holds == "graph":
            _overwrite(held, source[variable.split] if variable.split else source)
            return
        if variable.holds == "graphs":
            new: Any = _Graphs(source[variable.split], held)
        else:
            store = store_of(source, self.labelled)
            name = (
                f"{variable.split}_mask"
                if variable.split
                else label_name(store, not isinstance(self.labelled, str))
            )
            new = _like(held, store[name])
        if isinstance(held, Tensor):
            held.data = new
        elif isinstance(held, list):
            held[:] = new
        elif not way or isinstance(holder, dict | list):
            holder[last] = new
        elif not isinstance(holder, tuple):
            setattr(holder, str(last), new)


@dataclass(frozen=True)
class TrainingData:
    source: Any
    handover: Handover
    obstacle: str = ""  # why the script cannot be given other data


def handover_of(found: Sequence[tuple[Held, Any, str | None]], kind: Any) -> Handover:
    stages = ((each, holds, split) for held, holds, split in found for each in (held.earlier, held) if each)
    variables = (Variable(held.line, held.route, holds, split) for held, holds, split in stages if held.line)
    return Handover(tuple(variables), labelled=kind)


class _Graphs(list[Any]):
    """It keeps the attributes of the data set that it stands for, and the class of its graphs."""

    def __init__(self, graphs: Any, original: Any) -> None:
        with torch.random.fork_rng(devices=[]):
            kind = type(original[0])
        super().__init__(map(copy.copy, graphs))
        self.original = original
        for graph in self:
            if is_graph(graph) and issubclass(kind, type(graph)):
                object.__setattr__(graph, "__class__", kind)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "original":
            raise AttributeError(name)
        return getattr(self.original, name)


def _overwrite(held: Any, new: Any) -> None:
    """The features stay the script's own, which it may not have finished, unless nodes were taken out."""
    whole = held.num_nodes != new.num_nodes
    stores = stores_by_type(new)
    for split in (
        name for name in SPLITS if f"{name}_y" in held.stores[0] and f"{name}_mask" in stores[None]
    ):
        rows = new[f"{split}_mask"].nonzero()[:, 0]
        for name, value in ((f"{split}_idx", rows), (f"{split}_y", new.y[rows])):
            held[name] = _beside(held[name], value)
    for kind, store in stores_by_type(held).items():
        for name, value in stores.get(kind, {}).items():
            if name in store and (whole or SUPERVISION.fullmatch(name)):
                own = store[name]
                store[name] = _like(own, value) if name.endswith("_mask") else _beside(own, value)


def _beside(own: Any, new: Any) -> Any:
    return new.to(own.device, own.dtype, copy=True) if isinstance(own, Tensor) else new


def _like(own: Any, new: Tensor) -> Any:
    """A mask, or labels, in the form in which the script holds them."""
    old = torch.as_tensor(np.asarray(own)) if not isinstance(own, Tensor) else own
    lists_rows = old.dtype != torch.bool and (len(old) < len(new) or (old > 1).any())
    if new.dtype == torch.bool and lists_rows:
        new = new.nonzero()[:, 0]
    if old.dim() != new.dim():
        new = new[:, None].expand(-1, old.shape[1]) if new.dim() == 1 else new[:, 0]
    new = _beside(old, new)
    return new if old is own else new.tolist() if isinstance(own, list) else new.numpy()
