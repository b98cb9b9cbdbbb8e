"""What the owner's code read beside its source, so that a result is used only while that is unchanged."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from gnnguard_audit.errors import AuditError
from gnnguard_audit.hashing import digest
from gnnguard_audit.usercode.journal import WRITES, Act, Event
from gnnguard_audit.usercode.scratch import Scratch
from gnnguard_audit.usercode.sources import content_hash, is_installed, text_of
from gnnguard_audit.usercode.variables import UNFOLLOWED, variables_read

Kind = Literal["content", "presence", "listing", "variable"]
_KINDS: dict[Act, Kind] = {
    Act.LOOK: "presence",
    Act.GLANCE: "presence",
    Act.LIST: "listing",
    **dict.fromkeys((Act.READ, Act.EXECUTE, Act.EDIT, Act.MOVE_AWAY), "content"),
}
# What any program reads of the system.
_SYSTEM = re.compile(
    r"/(proc|sys|dev(?!/shm/)|s?bin|lib\w*|usr/(local/)?(s?bin|lib\w*|share|include|cuda[^/]*))(/|$)"
    r"|/etc/(ld\.so|localtime|passwd|group|nsswitch|host|resolv|ssl|fonts)|.*(/__pycache__|\.so(\.\d+)*$)"
)


class Read(NamedTuple):
    kind: Kind
    name: str  # a path is absolute, or relative to the code's folder

    def state(self, folder: Path) -> str:
        """As it is now. A variable's value may be a secret, so this is a hash."""
        if self.kind == "variable":
            prefix = self.name.removesuffix("*")
            names = [n for n in os.environ if n.startswith(prefix)] if prefix != self.name else [self.name]
            return digest({name: os.environ.get(name) for name in names if not UNFOLLOWED.fullmatch(name)})
        path = folder / self.name
        with suppress(OSError, AuditError):
            if self.kind == "content" and path.is_file():
                return content_hash(path)
            if self.kind == "listing":
                return digest(sorted(n for n in os.listdir(path) if n[0] != "." and n != "__pycache__"))
        return "file" if os.path.isfile(path) else "folder" if os.path.isdir(path) else "neither"

    def __str__(self) -> str:
        return f"the environment variable {self.name}" if self.kind == "variable" else self.name


Reads = dict[Read, str | None]  # with the state that the code saw, where that is known
_COLLECTING: list[Reads] = []


@contextmanager
def collecting(reads: Reads) -> Iterator[Reads]:
    """Adds to `reads` what is noted meanwhile."""
    _COLLECTING.append(reads)
    try:
        yield reads
    finally:
        _COLLECTING.pop()


def note(found: Mapping[Read, str | None]) -> None:
    for reads in _COLLECTING:
        reads.update({read: reads.get(read) or state for read, state in found.items()})


def are_current(reads: Reads, folder: Path) -> bool:
    return all(state in (None, read.state(folder)) for read, state in reads.items())


def reads_in(
    events: Sequence[Event], scratch: Scratch, folder: Path, sources: Sequence[Path], began: int
) -> Reads:
    """Of a run that began at that time. Its sources are left out, since its code's hash covers them."""
    reads: Reads = {}
    texts = [file for file in sources if file.suffix == ".py"]
    found, written = _files_read(events, scratch)
    for event, spelled in found:
        kind, path = _KINDS[event.act], Path(os.path.normpath(spelled))
        if path in sources:
            continue
        in_view = Path(event.name).is_relative_to(scratch.root)
        read = Read(kind, _relative(spelled, folder) if in_view else str(spelled))
        if kind != "presence" or path not in written:
            reads[read] = "changing" if kind == "content" and _changed(path, began) else read.state(folder)
        elif event.act == Act.LOOK and not event.by_system and not written[path]:
            # The owner may resume from such a file. A library only checks what it is about to write over.
            reads[read] = None
        else:
            continue
        # The code may have made the path from its own place, and then a copy of the project has its own.
        reads.setdefault(Read(kind, _relative(spelled, folder)), None)
        texts += [path] * (kind == "content")
    text = "\n".join(map(text_of, [*texts, *(file for file in sources if file.suffix != ".py")]))
    for name in variables_read(events, text):
        reads[Read("variable", name)] = Read("variable", name).state(folder)
    return reads


def _files_read(
    events: Sequence[Event], scratch: Scratch
) -> tuple[list[tuple[Event, Path]], dict[Path, bool]]:
    """The reads of what the run had not made itself, with their real paths. And all that it wrote, with
    whether that was a folder or a log, which it makes if need be."""
    found, written = [], {}
    own: set[Path] = set()
    for event in events:
        if (event.act not in _KINDS and event.act not in WRITES) or not os.path.isabs(event.name):
            continue
        spelled = scratch.real(Path(event.name))
        path = Path(os.path.normpath(spelled))
        if is_installed(str(path)) or _SYSTEM.match(str(path)) or path.is_relative_to(scratch.root.parent):
            continue
        if event.act in _KINDS and own.isdisjoint((path, *path.parents)) and not _is_routine(event, path):
            found.append((event, spelled))
        if event.act in (Act.REPLACE, Act.REMOVE, Act.MOVE_AWAY):
            own.add(path)
        if event.act in WRITES:
            written[path] = event.act in (Act.MAKE_FOLDER, Act.APPEND)
    return found, written


def _is_routine(event: Event, path: Path) -> bool:
    """Python's own search for a module, which lists the folders that it may be in."""
    if not event.by_system or not os.path.isdir(path):
        return False
    return event.act == Act.LOOK or any(path.glob("*.py")) or any(path.glob("*/*.py"))


def _relative(path: Path, folder: Path) -> str:
    """A `..` in the path is kept, since it may follow a link."""
    for level, above in enumerate((folder, *folder.parents)):
        if path.is_relative_to(above):
            return Path(*[".."] * level, path.relative_to(above)).as_posix()
    return str(path)


def _changed(path: Path, since: int) -> bool:
    return os.path.isfile(path) and since < path.stat().st_mtime_ns <= time.time_ns()
