"""A private view of a folder, for one run of the owner's `train`.

Training loops save their best epoch under a fixed name and load it again. Runs side by side must not load
each other's, and none may overwrite the owner's own file, which is often the target.
"""

import builtins
import functools
import io
import os
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from gnnguard_audit.usercode.process import replaced

# So much is copied. The rest is linked, and so is what holds data, libraries or tools' state.
MOST_BYTES, MOST_ENTRIES, CROWDED = 32 << 20, 500, 100
LINKED = {"raw", "processed", "venv", "env", "site-packages", "node_modules", "__pycache__"}

_VIEWS: dict[Path, Path] = {}


def view_of(path: Path) -> Path:
    """Where code finds the path now: in a scratch view, if one holds it."""
    for folder, view in _VIEWS.items():
        if path.is_relative_to(folder):
            return view / path.relative_to(folder)
    return path


@contextmanager
def scratch(folder: Path, above: bool) -> Iterator[None]:
    """Relative paths read the folder, and with `above` all around it. What is written in it is dropped."""
    with tempfile.TemporaryDirectory(prefix="gnnguard-", ignore_cleanup_errors=True) as temporary:
        root = Path(temporary).resolve()
        view = root.joinpath("view", *folder.parts[1:])
        view.mkdir(parents=True)
        _fill(view, folder)
        for real, mirror in zip(folder.parents if above else (), view.parents, strict=False):
            entries = _listed(real)
            for entry in entries:
                if len(entries) < MOST_ENTRIES or entry.is_dir(follow_symlinks=False):
                    _link(mirror / entry.name, entry)
        _VIEWS[folder] = view
        try:
            with chdir(view), _checkpoints_in(root):
                yield
        finally:
            _VIEWS.pop(folder, None)


def _fill(view: Path, folder: Path) -> None:
    room, count, waiting = MOST_BYTES, 0, deque([(view, _listed(folder))])
    while waiting:
        mirror, entries = waiting.popleft()
        for entry in entries:
            copy, count = mirror / entry.name, count + 1
            plain = count <= MOST_ENTRIES and entry.name not in LINKED
            with suppress(OSError):
                if plain and entry.is_file() and (size := entry.stat().st_size) <= room // 2:
                    shutil.copyfile(entry.path, copy)
                    room -= size
                    continue
                if (
                    plain
                    and entry.name[0] != "."
                    and entry.is_dir()
                    and len(inner := _listed(entry)) < CROWDED
                ):
                    copy.mkdir()
                    waiting.append((copy, inner))
                    continue
            _link(copy, entry)


def _listed(folder: os.PathLike[str]) -> list[os.DirEntry[str]]:
    try:
        return sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return []


def _link(link: Path, target: os.DirEntry[str]) -> None:
    with suppress(OSError):  # the name is taken by the view itself, or the system allows no links
        link.symlink_to(target.path)


@contextmanager
def _checkpoints_in(root: Path) -> Iterator[None]:
    """What `torch.save` would write outside, by a link or an absolute path, is kept inside, and is found
    there under its own name."""
    moved: dict[str, str] = {}
    save = torch.save

    def real(path: Any) -> str:
        return os.path.realpath(os.fsdecode(path))

    def kept(path: str) -> str:
        return moved.setdefault(path, str(root / f"{len(moved)}-{Path(path).name}"))

    def private_save(obj: Any, f: Any, *arguments: Any, **options: Any) -> None:
        if isinstance(f, str | os.PathLike) and not Path(real(f)).is_relative_to(root):
            f = kept(real(f))
        save(obj, f, *arguments, **options)

    def following(function: Callable[..., Any], paths: int) -> Callable[..., Any]:
        @functools.wraps(function)
        def follow(*arguments: Any, **options: Any) -> Any:
            if not moved or options.get("dir_fd") is not None:
                return function(*arguments, **options)
            given = [real(a) if isinstance(a, str | os.PathLike) else None for a in arguments[:paths]]
            if paths == 2 and given[0] in moved and given[-1]:  # a checkpoint renamed or copied stays inside
                kept(given[-1])
            found = [moved.get(path or "", a) for path, a in zip(given, arguments, strict=False)]
            return function(*found, *arguments[paths:], **options)

        return follow

    readers = (
        (builtins, "open"),
        (io, "open"),
        (os, "stat"),
        (os, "remove"),
        (os, "unlink"),
        (torch, "load"),
    )
    movers = ((os, "replace"), (os, "rename"), (shutil, "copyfile"))
    with ExitStack() as stack:
        stack.enter_context(replaced(torch, "save", private_save))
        for paths, functions in ((1, readers), (2, movers)):
            for module, name in functions:
                stack.enter_context(replaced(module, name, following(getattr(module, name), paths)))
        yield
