"""A function that a spec names as `file.py:name`."""

import importlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.usercode.base import Code
from gnnguard_audit.usercode.confinement import view_of
from gnnguard_audit.usercode.imports import Imports
from gnnguard_audit.usercode.reads import Reads, are_current
from gnnguard_audit.usercode.sources import file_of, files_under, local_sources, named_settings, version_of

Key = tuple[Path, Path, str]  # a file, the folder that it runs in, and a version of its sources

_IMPORTS: dict[Key, Imports] = {}
# By the version of the sources that can be seen without an import: the code as its import showed it.
_LOADED: dict[Key, FileCode] = {}
# While a job runs: its functions, and the modules that are imported for that job alone.
_FRESH: list[tuple[FileCode, Imports]] = []


@dataclass(frozen=True)
class FileCode(Code):
    """`file.py:name`. It runs in the spec's folder, so that relative paths mean what they do in the spec."""

    path: Path = field(compare=False)
    name: str = field(compare=False)
    version: str = field(compare=False)  # of the files, without the function's name

    @staticmethod
    def load(reference: str, folder: Path, depends: Sequence[Path] = ()) -> FileCode:
        file, _, name = reference.rpartition(":")
        folder = folder.resolve()
        path = (folder / file).resolve()
        extra = [p for d in depends for p in files_under((folder / d).resolve())]

        def of(files: Iterable[Path]) -> FileCode:
            ordered = tuple(sorted(files))
            version = version_of(ordered)
            return FileCode(digest(version, path.name, name), reference, ordered, folder, path, name, version)

        def with_sources(roots: Iterable[Path], homes: Iterable[Path | str] = ()) -> FileCode:
            sources = local_sources(roots, [path.parent, folder, *(folder / home for home in homes)])
            return of({*sources, *named_settings(sources, folder), *extra})

        seen = with_sources([path])
        known = _LOADED.get(seen._key)
        if known and known._is_current():
            code = of(known.files)
        else:
            # Only an import shows the modules that are found through a changed `sys.path`.
            imports = _IMPORTS[seen._key] = seen._new_imports()
            seen.confined(seen._import, keep_data=True)
            modules = filter(None, map(file_of, imports.modules.values()))
            code = _LOADED[seen._key] = with_sources([path, *modules], imports.roots)
            _IMPORTS[code._key] = _IMPORTS.pop(seen._key)
        with code.reporting(), code.active():
            return code

    @contextmanager
    def active(self) -> Iterator[Callable[..., Any]]:
        if self.path not in self._imports.scripts:
            self.confined(self._import)
        with self._entered() as module:
            function = getattr(module, self.name, None)
            if not callable(function):
                raise AuditError(self, f"{self.path.name} has no function `{self.name}`", "Check the name.")
            yield function

    @contextmanager
    def anew(self) -> Iterator[None]:
        # From the scratch view, so that paths which start from `__file__` lie in it too.
        imports = self._new_imports(view_of)
        imports.generated = self._imports.generated  # the same for the same source, and slow to make
        _FRESH.append((self, imports))
        try:
            yield
        finally:
            _FRESH.pop()

    def moved(self, place: Callable[[Path], Path]) -> FileCode:
        files = tuple(map(place, self.files))
        return replace(self, files=files, folder=place(self.folder), path=place(self.path))

    def remembered(self, anew: bool) -> Reads:
        if anew:
            return {}
        # A worker outlives an audit, and the next may have other settings.
        if self._imports is _IMPORTS.get(self._key) and not are_current(self._imports.reads, self.folder):
            del _IMPORTS[self._key]
        return self._imports.reads

    @contextmanager
    def _entered(self) -> Iterator[ModuleType]:
        imports = self._imports
        with chdir(view_of(self.folder)), imports.entered():
            module = imports.script(imports.place(self.path), self.version)
            imports.scripts.add(self.path)
            yield module

    def _import(self) -> None:
        with self._entered():
            pass

    def _is_current(self) -> bool:
        same = all(file.exists() for file in self.files) and version_of(self.files) == self.version
        return same and are_current(self._imports.reads, self.folder)

    @property
    def _key(self) -> Key:
        return self.path, self.folder, self.version

    @property
    def _imports(self) -> Imports:
        # `build` shares the modules of `train`, so that both mean the same class by one name.
        for code, imports in reversed(_FRESH):
            if code.folder == self.folder and self.path in code.files:
                return imports
        if self._key not in _IMPORTS:
            _IMPORTS[self._key] = self._new_imports()
        return _IMPORTS[self._key]

    def _new_imports(self, place: Callable[[Path], Path] = Path) -> Imports:
        self.check_version(self.version)
        importlib.invalidate_caches()
        return Imports([self.path.parent, self.folder], self.files, place)
