"""Which source files are the user's own, and which of them a file imports."""

import ast
import functools
import hashlib
import site
import sysconfig
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gnnguard_audit.errors import AuditError
from gnnguard_audit.hashing import digest

_LIBRARIES = tuple(
    Path(path).resolve()
    for path in {
        *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib", "scripts")),
        *site.getsitepackages(),
        site.getusersitepackages(),
        str(Path(__file__).parents[1]),
    }
)


@functools.cache
def is_local(file: str) -> bool:
    """Whether a source file is the user's own, rather than a library's."""
    path = Path(file).resolve()
    return path.suffix == ".py" and path.is_file() and not any(path.is_relative_to(p) for p in _LIBRARIES)


def file_of(module: Any) -> Path | None:
    file = getattr(module, "__dict__", {}).get("__file__")
    return Path(file).resolve() if isinstance(file, str) and is_local(file) else None


def is_local_module(module: Any) -> bool:
    if file_of(module):
        return True
    folders = getattr(getattr(module, "__dict__", {}).get("__spec__"), "submodule_search_locations", None)
    if not folders or vars(module).get("__file__"):
        return False
    return not any(Path(folder).is_relative_to(p) for folder in folders for p in _LIBRARIES)  # a bare folder


def files_under(path: Path) -> list[Path]:
    return sorted(p for p in path.rglob("*") if p.is_file()) if path.is_dir() else [path]


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise AuditError(path, f"it cannot be read ({error.strerror})", "Check the path.") from error


def version_of(files: Iterable[Path]) -> str:
    return digest(sorted((path.name, hashlib.sha256(_read(path)).hexdigest()) for path in files))


def local_sources(roots: Iterable[Path], folders: Sequence[Path]) -> set[Path]:
    """The files, and the local ones that they import: inside functions too, and through each other."""
    found: set[Path] = set()
    waiting = list(roots)
    while waiting:
        path = waiting.pop().resolve()
        if path in found:
            continue
        found.add(path)
        try:
            tree = ast.parse(_read(path), str(path))
        except (SyntaxError, ValueError) as error:
            raise AuditError(path, f"it is not valid Python ({error})", "Mend that code.") from error
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                level = getattr(node, "level", 0)
                prefix = (getattr(node, "module", None) or "").split(".")
                for folder in path.parents[level - 1 : level] if level else [path.parent, *folders]:
                    for alias in node.names:
                        waiting += _modules_along(folder, [*filter(None, prefix), *alias.name.split(".")])
    return found


def _modules_along(folder: Path, parts: list[str]) -> list[Path]:
    steps = [folder.joinpath(*parts[: end + 1]) for end in range(len(parts))]
    return [
        p for step in steps for p in (step.with_name(f"{step.name}.py"), step / "__init__.py") if p.is_file()
    ]
