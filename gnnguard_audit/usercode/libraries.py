"""The installed libraries that the owner's code imports. One of them may be the owner's own."""

import functools
import importlib.util
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from gnnguard_audit.core.hashing import digest
from gnnguard_audit.core.storage import file_digest
from gnnguard_audit.usercode.sources import LARGE, files_under, is_installed, text_of

_IMPORT = re.compile(r"(?m)(?:^|[;:])[ \t]*(?:from[ \t]+(\w+)[\w.]*[ \t]+import|import[ \t]+([\w., \t]+))")
# The cache's key holds their versions already, or they take no part in training.
_KNOWN = {*sys.stdlib_module_names, "gnnguard_audit", "torch", "torch_geometric", "pytest"}
# These are large, and nobody edits them in place.
_BY_VERSION = {"numpy", "scipy", "sklearn", "pandas", "pyarrow", "matplotlib", "sympy", "numba", "onnx"}


def libraries_in(source: str) -> set[str]:
    names = {
        name.split()[0].partition(".")[0]
        for module, listed in _IMPORT.findall(source)
        for name in (module or listed).split(",")
        if name.strip()
    }
    return {name for name in names - _KNOWN if _location(name)}


def library_state(name: str) -> str:
    """A hash of its files, and of the libraries that it imports in turn."""
    states, waiting = {}, [name]
    for library in waiting:
        if library in states or not (paths := _location(library)):
            continue
        if library in _BY_VERSION:
            states[library] = [str(getattr(importlib.import_module(library), "__version__", ""))]
            continue
        files = [file for path in paths for file in files_under(path) if file.suffix != ".pyc"]
        scanned = [_scanned(file, file.stat().st_mtime_ns, file.stat().st_size) for file in files]
        states[library] = [content for content, _ in scanned]
        waiting += {imported for _, imports in scanned for imported in imports}
    return digest(states)


@functools.cache
def _scanned(file: Path, modified: int, size: int) -> tuple[str, set[str]]:
    """Its hash, and what it imports at its top level. A library's other imports are mostly optional."""
    if file.suffix != ".py":
        return str(size) if size > LARGE else file_digest(file), set()
    top = "\n".join(line for line in text_of(file).splitlines() if line.startswith(("import ", "from ")))
    return file_digest(file), libraries_in(top)


@functools.cache
def _location(name: str) -> tuple[Path, ...]:
    """An installed package's folders, or an installed module's file."""
    try:
        spec = importlib.util.find_spec(name)
    except ImportError, ValueError:
        return ()
    places: Sequence[str | None] = (spec.submodule_search_locations or [spec.origin]) if spec else []
    return tuple(Path(place) for place in places if place and is_installed(place))
