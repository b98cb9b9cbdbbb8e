"""Which source files are the user's own, and which of them a file imports."""

import ast
import functools
import hashlib
import importlib.util
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import torch_geometric

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.core.storage import file_digest
from gnnguard_audit.usercode.distributions import installed_in

_LIBRARIES = tuple(
    Path(path).resolve()
    for path in {
        *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib", "scripts")),
        *site.getsitepackages(),
        site.getusersitepackages(),
        str(Path(__file__).parents[1]),
        *torch.__path__,
        *torch_geometric.__path__,
    }
)
_ELSEWHERE = set(installed_in(entry for entry in sys.path if Path(entry).resolve() not in _LIBRARIES))
_LIBRARIES += tuple(path.resolve() for path in _ELSEWHERE)
_PREFIXES = tuple(f"{path}{os.sep}" for path in {*_LIBRARIES, *_ELSEWHERE, *site.getsitepackages()})
SETTINGS = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg")
_SETTING = re.compile("conf|cfg|param|setting", re.IGNORECASE)  # other JSON files are mostly results
LARGE = 1 << 20


def is_installed(path: str) -> bool:
    """Whether an absolute path lies among Python's libraries, as it is spelled."""
    return f"{path}{os.sep}".startswith(_PREFIXES)


@functools.cache
def is_local(file: str) -> bool:
    """Whether a source file is the user's own, rather than a library's."""
    if is_installed(file):
        return False
    path = Path(file).resolve()
    return path.suffix == ".py" and path.is_file() and not any(path.is_relative_to(p) for p in _LIBRARIES)


def is_generated(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of the code that PyG writes for a kind of layer. It is in a temporary
    file, which has another name in each process."""
    name, file = str(namespace.get("__name__")), os.path.basename(str(namespace.get("__file__")))
    return file.startswith(name) and bool(re.fullmatch(r"_\w{8}\.py", file[len(name) :]))


def source_of(namespace: Mapping[str, Any]) -> Path | None:
    """The user's file that these are the globals of."""
    file = namespace.get("__file__")
    if not isinstance(file, str) or not is_local(file) or is_generated(namespace):
        return None
    # Torch too writes modules to temporary files, when it compiles.
    return (
        None
        if str(namespace.get("__name__")).startswith(("torch.", "_remote_module_"))
        else Path(file).resolve()
    )


def file_of(module: Any) -> Path | None:
    return source_of(getattr(module, "__dict__", {}))


def is_local_module(module: Any) -> bool:
    if file_of(module):
        return True
    folders = getattr(getattr(module, "__dict__", {}).get("__spec__"), "submodule_search_locations", None)
    if not folders or vars(module).get("__file__"):
        return False
    return not any(Path(folder).is_relative_to(p) for folder in folders for p in _LIBRARIES)  # a bare folder


def files_under(path: Path) -> list[Path]:
    return sorted(p for p in path.rglob("*") if p.is_file()) if path.is_dir() else [path]


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise AuditError(path, f"it cannot be read ({error.strerror})", "Check the path.") from error


def text_of(path: Path) -> str:
    """Of a file that may be source or settings. Any other has none."""
    with suppress(OSError, UnicodeError):
        if path.is_file() and path.stat().st_size <= LARGE and path.suffix not in (".csv", ".tsv"):
            return path.read_text("utf-8", "strict" if path.suffix != ".py" else "replace")
    return ""


def version_of(files: Iterable[Path]) -> str:
    return digest(sorted((path.name, content_hash(path)) for path in files))


def content_hash(path: Path) -> str:
    if path.is_file() and (status := path.stat()).st_size > LARGE:
        return _large_hash(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return hashlib.sha256(read(path)).hexdigest()


@functools.cache
def _large_hash(path: Path, *_stamps: int) -> str:
    return file_digest(path)


def local_sources(roots: Iterable[Path], folders: Sequence[Path]) -> set[Path]:
    """The files, and the local ones that they import: inside functions too, and through each other."""
    found: set[Path] = set()
    waiting = list(roots)
    while waiting:
        path = waiting.pop().resolve()
        if path in found:
            continue
        found.add(path)
        nodes = _nodes(path)
        homes = [path.parent, *folders]
        added = [
            text for node in nodes if _calls(node, "path.insert", "path.append") for text in _texts(node)
        ]
        homes += [home / text.strip("/") for home in homes for text in added]
        for level, parts in _imports(nodes):
            within = path.parents[level - 1 : level] if level else homes
            files = [file for folder in within for file in _modules_along(folder, parts)]
            if not files and not level:
                files = [
                    file for folder in _installed_from(parts[0]) for file in _modules_along(folder, parts)
                ]
            waiting += files
    return found


def named_settings(sources: Iterable[Path], folder: Path) -> set[Path]:
    """The configuration files that the sources name, which count as source and travel with it."""
    return {
        file.resolve()
        for path in sources
        for node in _nodes(path)
        if (text := _text(node)).endswith(SETTINGS) and (not text.endswith(".json") or _SETTING.search(text))
        for file in (folder / text, path.parent / text)
        if os.path.isfile(file)
    }


def _nodes(path: Path) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(read(path), str(path))))
    except (SyntaxError, ValueError) as error:
        raise AuditError(path, f"it is not valid Python ({error})", "Mend that code.") from error


def _imports(nodes: Iterable[ast.AST]) -> Iterator[tuple[int, list[str]]]:
    """The leading dots and the parts of each name that is imported."""
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = (getattr(node, "module", None) or "").split(".")
            for alias in node.names:
                yield getattr(node, "level", 0), [*filter(None, prefix), *alias.name.split(".")]
        elif _calls(node, "import_module", "__import__"):
            names = (text.split(".") for text in _texts(node))
            yield from ((0, parts) for parts in names if all(part.isidentifier() for part in parts))


def _calls(node: ast.AST, *endings: str) -> bool:
    named = isinstance(node, ast.Call) and isinstance(node.func, ast.Name | ast.Attribute)
    return named and ast.unparse(getattr(node, "func", node)).endswith(endings)


def _text(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _texts(node: ast.AST) -> Iterator[str]:
    return filter(None, map(_text, ast.walk(node)))


def _installed_from(name: str) -> list[Path]:
    """The folder of a project of the user's that is on the path, as an editable install is."""
    try:
        spec = importlib.util.find_spec(name)
    except ImportError, ValueError:
        return []
    if spec is None or not spec.origin or not is_local(spec.origin):
        return []
    return [Path(spec.origin).parents[1 if spec.submodule_search_locations else 0]]


def _modules_along(folder: Path, parts: list[str]) -> list[Path]:
    steps = [folder.joinpath(*parts[: end + 1]) for end in range(len(parts))]
    files = (p for step in steps for p in (step.with_name(f"{step.name}.py"), step / "__init__.py"))
    return [file for file in files if os.path.isfile(file)]
