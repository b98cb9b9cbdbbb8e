"""All that decides what a function object does: its code, and the values that it can reach."""

import functools
import inspect
import os
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from torch import nn

from gnnguard_audit.core.hashing import digest
from gnnguard_audit.usercode.sources import file_of, is_generated

# PyG keeps these on a layer or its class, and they differ once a first such layer has been built.
BOOKKEEPING = {
    "inspector",
    "_orig_propagate",
    "_jinja_propagate",
    "_orig_edge_updater",
    "_jinja_edge_updater",
    "_abc_impl",
}


class Reach:
    def __init__(self, function: Any) -> None:
        self.files: set[Path] = set()
        self.classes: list[type] = []  # the user's own
        self.caches: list[Any] = []  # their functions that remember what they returned
        self._seen: dict[int, tuple[Any, str]] = {}
        self.digest = self._digest(function)

    def _digest(self, value: Any) -> str:
        if id(value) not in self._seen:
            # Holding the value keeps its id from being reused; the empty hash ends a cycle.
            self._seen[id(value)] = (value, "")
            parts = self._parts(value)
            hashed = digest(value) if parts is None else digest([self._digest(part) for part in parts])
            self._seen[id(value)] = (value, hashed)
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> list[Any] | None:
        """None for a value that holds no code of the user's."""
        if value is os.environ:  # the variables that are read from it are followed one by one
            return []
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property | functools.cached_property):
            return [value.fget if isinstance(value, property) else value.func]
        if isinstance(value, CodeType):
            return [value.co_code, value.co_names, *value.co_consts]
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, dict):
            return [part for item in value.items() for part in item]
        owner = value if isinstance(value, ModuleType | FunctionType | type) else type(value)
        module = inspect.getmodule(owner)
        if file := file_of(module):
            self.files.add(file)
        elif module is not None and module.__name__ != "__main__" and not isinstance(value, nn.Module):
            if isinstance(value, ModuleType):
                return [value.__name__]
            wrapper = isinstance(value, staticmethod | classmethod) or owner.__name__ == "_lru_cache_wrapper"
            if wrapper and hasattr(value, "cache_clear"):
                self.caches.append(value)
            return [value.__wrapped__] if wrapper else None
        if isinstance(value, FunctionType):
            names = sorted(_names(value.__code__) & value.__globals__.keys())
            reached = {name: value.__globals__[name] for name in names}
            return [value.__code__, value.__defaults__, value.__kwdefaults__, _closure(value), reached]
        if isinstance(value, type):
            self.classes.append(value)
            return [_members(value), value.__bases__]
        if isinstance(value, ModuleType):
            return [_members(value)]
        slots = getattr(owner, "__slots__", ())
        return [_members(value), [getattr(value, name, None) for name in slots], owner]


def _members(value: Any) -> dict[str, Any]:
    return {
        name: member
        for name, member in getattr(value, "__dict__", {}).items()
        if (name[:2] != "__" or isinstance(member, FunctionType))
        and name not in BOOKKEEPING
        and not (
            isinstance(member, FunctionType | MethodType) and is_generated(getattr(member, "__globals__", {}))
        )
    }


def _closure(function: FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            values.append(cell.cell_contents)
    return values


def _names(code: CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)
