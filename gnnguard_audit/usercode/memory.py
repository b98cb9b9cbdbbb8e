"""A function that the Python API is handed."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle

from gnnguard_audit.hashing import digest
from gnnguard_audit.usercode.base import Code
from gnnguard_audit.usercode.sources import file_of, files_under, local_sources, version_of


@dataclass(frozen=True)
class MemoryCode(Code):
    """A function object. It travels by value, with the globals that it has now."""

    function: Callable[..., Any] = field(compare=False)

    @staticmethod
    def of(function: Callable[..., Any], depends: Sequence[Path] = ()) -> "MemoryCode":
        roots: set[Path] = set()
        state = _state(function, roots, {})
        extra = [p for d in depends for p in files_under(Path(d).resolve())]
        files = tuple(sorted({*local_sources(roots, [root.parent for root in roots]), *extra}))
        label = getattr(function, "__qualname__", type(function).__name__)
        return MemoryCode(digest(version_of(files), state), label, files, function)

    @contextmanager
    def active(self) -> Iterator[Callable[..., Any]]:
        yield self.function

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.digest, self.label, self.files, *self._pickled)

    @functools.cached_property
    def _pickled(self) -> tuple[dict[str, Any], bytes]:
        modules = [
            m for m in list(sys.modules.values()) if file_of(m) in self.files and m.__name__ in sys.modules
        ]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            with self.reporting():
                pickled = cloudpickle.dumps(self.function)
        finally:
            for module in set(modules):
                cloudpickle.unregister_pickle_by_value(module)
        return {m.__name__: m.__file__ for m in modules}, pickled


def _unpickle(
    hashed: str, label: str, files: tuple[Path, ...], modules: dict[str, Any], pickled: bytes
) -> MemoryCode:
    # PyG looks up the module of every message-passing class. Importing it would rerun the user's script.
    for name in modules.keys() - sys.modules.keys():
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__file__ = modules[name]
    return MemoryCode(hashed, label, files, cloudpickle.loads(pickled))


def _state(value: Any, files: set[Path], seen: dict[int, Any]) -> Any:
    """What decides a callable's result, for hashing: its code, and the values that it can reach."""
    if id(value) in seen:
        return None

    def of(*parts: Any) -> list[Any]:
        seen[id(value)] = value
        return [_state(part, files, seen) for part in parts]

    if isinstance(value, functools.partial):
        return of(value.func, value.args, value.keywords)
    if isinstance(value, MethodType):
        return of(value.__func__, value.__self__)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, of(*value.co_consts)]
    if isinstance(value, list | tuple):
        return of(*value)
    if isinstance(value, dict):
        return dict(zip(map(str, value), of(*value.values()), strict=True))
    owner = value if isinstance(value, ModuleType | FunctionType | type) else type(value)
    module = inspect.getmodule(owner)
    file = file_of(module)
    if file:
        files.add(file)
    elif module is not None and module.__name__ != "__main__":
        return value.__name__ if isinstance(value, ModuleType) else value
    if isinstance(value, FunctionType):
        names = _names(value.__code__)
        reached = {name: value.__globals__[name] for name in sorted(names) if name in value.__globals__}
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return of(value.__code__, value.__defaults__, value.__kwdefaults__, cells, reached)
    members = {
        k: v
        for k, v in getattr(value, "__dict__", {}).items()
        if k in ("__init__", "__call__") or k[:2] != "__"
    }
    return of(members, getattr(value, "__bases__", None if owner is value else owner))


def _names(code: CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)
