"""A function that a spec names as `file.py:name`."""

import importlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from gnnguard_audit.errors import AuditError
from gnnguard_audit.hashing import digest
from gnnguard_audit.usercode.base import Code
from gnnguard_audit.usercode.sources import files_under, is_local_module, local_sources, version_of

# The modules that each version of each file has imported. Two specs may each have their own `model.py`.
_IMPORTED: dict[tuple[Path, str], dict[str, ModuleType]] = {}
_PROJECT_PATHS: dict[tuple[Path, str], list[str]] = {}


@dataclass(frozen=True)
class FileCode(Code):
    """`file.py:name`. It runs in the spec's folder, so that relative paths mean what they do in the spec."""

    path: Path = field(compare=False)
    name: str = field(compare=False)
    folder: Path = field(compare=False)
    version: str = field(compare=False)  # of the files, without the function's name

    @staticmethod
    def load(reference: str, folder: Path, depends: Sequence[Path] = ()) -> "FileCode":
        file, _, name = reference.rpartition(":")
        folder = folder.resolve()
        path = (folder / file).resolve()
        extra = [p for d in depends for p in files_under((folder / d).resolve())]

        def with_sources(roots: Iterable[Path]) -> FileCode:
            files = tuple(sorted({*local_sources(roots, [path.parent, folder]), *extra}))
            version = version_of(files)
            return FileCode(digest(version, path.name, name), reference, files, path, name, folder, version)

        # Only an import shows the modules that are found through a changed `sys.path`.
        code = with_sources([path])
        with code.reporting(), code.active():
            pass
        modules = _IMPORTED[path, code.version]
        complete = with_sources([path, *(Path(m.__file__) for m in modules.values() if m.__file__)])
        if complete.version != code.version:
            del _IMPORTED[path, code.version]
        return complete

    @contextmanager
    def active(self) -> Iterator[Callable[..., Any]]:
        key = (self.path, self.version)
        own = _IMPORTED.setdefault(key, {})
        roots = [str(self.path.parent), str(self.folder)]
        mine = {
            *own,
            *(p.stem for p in self.files),
            *(p.parent.name for p in self.files if p.stem == "__init__"),
        }
        hidden = {
            name: sys.modules.pop(name)
            for name in list(sys.modules)
            if name.partition(".")[0] in mine and name != "__main__" and is_local_module(sys.modules[name])
        }
        before, path, bytecode = set(sys.modules), sys.path[:], sys.dont_write_bytecode
        sys.modules.update(own)
        sys.path[:] = _PROJECT_PATHS.get(key) or [*roots, *path]
        # Bytecode is trusted by its second and its size, so it could outlive a quick edit.
        sys.dont_write_bytecode = True
        try:
            with chdir(self.folder):
                yield self._function(own)
        finally:
            _PROJECT_PATHS[key] = sys.path[:]
            for name in set(sys.modules) - before:
                if is_local_module(sys.modules[name]):
                    own[name] = sys.modules.pop(name)
            sys.modules.update(hidden)
            sys.path[:], sys.dont_write_bytecode = path, bytecode

    def _function(self, own: dict[str, ModuleType]) -> Callable[..., Any]:
        # A file named like a library must not replace it.
        stem = self.path.stem
        name = stem if stem in own or stem not in sys.modules else f"{stem}_{self.version[:8]}"
        if name not in sys.modules:
            importlib.invalidate_caches()
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = str(self.path)
            try:
                exec(compile(self.path.read_bytes(), self.path, "exec"), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
        function = getattr(sys.modules[name], self.name, None)
        if not callable(function):
            raise AuditError(self, f"{self.path.name} has no function `{self.name}`", "Check the name.")
        return function
