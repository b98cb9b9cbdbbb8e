"""A function that the Python API is handed."""

import functools
import io
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from gnnguard_audit.core.errors import AuditError, describe
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.usercode.base import Code
from gnnguard_audit.usercode.imports import Imports
from gnnguard_audit.usercode.process import SEEDERS, contained
from gnnguard_audit.usercode.reach import Reach
from gnnguard_audit.usercode.reads import Reads
from gnnguard_audit.usercode.sources import file_of, files_under, is_generated, local_sources, version_of

# In a worker: the classes that have arrived for this job, by module and name. `train` may pickle `build`'s.
_SHOWN: dict[tuple[str, str], Any] = {}
_REMEMBERED: dict[tuple[str, Path], Reads] = {}


@dataclass(frozen=True)
class MemoryCode(Code):
    """A function object. It travels by value, with the globals that it has now."""

    function: Callable[..., Any] = field(compare=False)
    reach: Reach = field(compare=False, repr=False)

    @staticmethod
    def of(function: Callable[..., Any], depends: Sequence[Path] = ()) -> MemoryCode:
        reach = Reach(function)
        extra = [p for d in depends for p in files_under(Path(d).resolve())]
        files = tuple(sorted({*local_sources(reach.files, [file.parent for file in reach.files]), *extra}))
        label = getattr(function, "__qualname__", type(function).__name__)
        return MemoryCode(digest(version_of(files), reach.digest), label, files, Path.cwd(), function, reach)

    @contextmanager
    def active(self) -> Iterator[Callable[..., Any]]:
        with contained():
            yield self.function

    @contextmanager
    def anew(self) -> Iterator[None]:
        before = [(vars(module), dict(vars(module))) for module in self._modules]
        for cached in self.reach.caches:
            cached.cache_clear()
        try:
            yield
        finally:
            for namespace, values in before:
                namespace.update(values)

    def remembered(self, anew: bool) -> Reads:
        # A module that it imports stays imported. Only the names hold, since the states may have changed.
        key = self.digest, self.folder
        _REMEMBERED[key] = dict.fromkeys(_REMEMBERED.get(key, ()))
        return _REMEMBERED[key]

    def moved(self, place: Callable[[Path], Path]) -> Code:
        return self._packed.moved(place)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._packed.__reduce__()

    @functools.cached_property
    def _modules(self) -> list[ModuleType]:
        return [
            module
            for name, module in list(sys.modules.items())
            if (name == "__main__" or file_of(module) in self.reach.files) and module.__name__ in sys.modules
        ]

    @functools.cached_property
    def _packed(self) -> PackedCode:
        # What PyG and pickle look up by name in a module: its classes, and the types in their annotations.
        shown = {
            module.__name__: {
                name: value
                for name, value in vars(module).items()
                if any(value is cls for cls in self.reach.classes) or _is_library_type(value)
            }
            for module in self._modules
        }
        generated = [m for m in list(sys.modules.values()) if is_generated(getattr(m, "__dict__", {}))]
        content = io.BytesIO()
        with ExitStack() as stack:
            for module in {*self._modules, *generated}:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            try:
                _Pickler(content).dump((self.function, shown))
            except Exception as error:
                cause = f"it cannot be sent to the workers ({describe(error)})"
                remedy = "Make that object inside the function, or use --gnnguard-workers=1."
                raise AuditError(self, cause, remedy) from error
        sources = {m.__name__: file for m in self._modules if (file := file_of(m)) in self.files and file}
        roots = tuple(
            root
            for root in map(Path.resolve, map(Path, sys.path))
            if any(root in f.parents for f in self.files)
        )
        return PackedCode(
            self.digest, self.label, self.files, self.folder, sources, roots, content.getvalue()
        )


@dataclass(frozen=True)
class PackedCode(Code):
    """A `MemoryCode` in a worker. Each job is sent its own."""

    sources: dict[str, Path] = field(compare=False)  # of the modules that it was made in
    roots: tuple[Path, ...] = field(compare=False)  # where its other imports are found
    content: bytes = field(compare=False, repr=False)

    @contextmanager
    def active(self) -> Iterator[Callable[..., Any]]:
        with self._imports.entered():
            yield self._function

    @contextmanager
    def anew(self) -> Iterator[None]:
        _SHOWN.clear()
        yield

    def moved(self, place: Callable[[Path], Path]) -> PackedCode:
        return replace(
            self,
            files=tuple(map(place, self.files)),
            folder=place(self.folder),
            sources={name: place(file) for name, file in self.sources.items()},
            roots=tuple(map(place, self.roots)),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedCode, tuple(getattr(self, name) for name in self.__dataclass_fields__)

    @functools.cached_property
    def _imports(self) -> Imports:
        imports = Imports(self.roots, self.files)
        imports.modules |= {name: _Unrun(name, file) for name, file in self.sources.items()}
        return imports

    @functools.cached_property
    def _function(self) -> Callable[..., Any]:
        function, shown = pickle.loads(self.content)
        for name, values in shown.items():
            vars(sys.modules[name]).update(values)
            _SHOWN.update({(name, key): value for key, value in values.items()})
        return function


class _Unrun(ModuleType):
    """Stands in for a user's module, since importing that could rerun their script. It is run only if the
    function imports it and reads from it."""

    def __init__(self, name: str, file: Path) -> None:
        super().__init__(name)
        self.__file__ = str(file)
        if file.stem == "__init__":
            self.__path__ = [str(file.parent)]
        self.__package__ = name if file.stem == "__init__" else name.rpartition(".")[0]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if (self.__name__, name) in _SHOWN:
            return _SHOWN[self.__name__, name]
        self.__class__, shown = ModuleType, dict(vars(self))  # type: ignore[assignment]
        exec(compile(Path(shown["__file__"]).read_bytes(), shown["__file__"], "exec"), vars(self))
        vars(self).update(shown)
        return getattr(self, name)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A seeding function that the code holds by name must become the one that a job has put in its place.
        for index, (module, name) in enumerate(SEEDERS):
            if value is getattr(module, name):
                return functools.partial, (_seed, index)
        if value is os.environ:
            return getattr, (os, "environ")
        return super().reducer_override(value)


def _seed(index: int, *positional: Any, **named: Any) -> Any:
    return getattr(*SEEDERS[index])(*positional, **named)


def _is_library_type(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return value.__name__ in ("torch", "torch.nn", "torch_geometric", "typing")
    home = str(getattr(value, "__module__", "")).partition(".")[0]
    return home == "typing" or (isinstance(value, type) and home in ("torch", "torch_geometric"))
