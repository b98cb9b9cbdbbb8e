"""What the owner's code read beside its source, so that a result is used only while that is unchanged."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.usercode.journal import WRITES, Act, Event
from gnnguard_audit.usercode.libraries import libraries_in, library_state
from gnnguard_audit.usercode.scratch import Scratch
from gnnguard_audit.usercode.sources import content_hash, is_installed, text_of
from gnnguard_audit.usercode.variables import UNFOLLOWED, variables_read

Kind = Literal["content", "presence", "listing", "variable", "library"]
_KINDS: dict[Act, Kind] = {
    Act.LOOK: "presence",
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
        if self.kind == "library":
            return library_state(self.name)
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
    for kind, spelled, in_view in _files_read(events, scratch):
        if (path := Path(os.path.normpath(spelled))) in sources:
            continue
        read = Read(kind, _relative(spelled, folder) if in_view else str(spelled))
        reads[read] = "changing" if kind == "content" and _changed(path, began) else read.state(folder)
        # The code may have made the path from its own place, and then a copy of the project has its own.
        reads.setdefault(Read(kind, _relative(spelled, folder)), None)
        texts += [path] * (kind == "content")
    text = "\n".join(map(text_of, [*texts, *(file for file in sources if file.suffix != ".py")]))
    for name in libraries_in("\n".join(text_of(file) for file in texts if file.suffix == ".py")):
        reads[Read("library", name)] = None
    for name in variables_read(events, text):
        reads[Read("variable", name)] = Read("variable", name).state(folder)
    return reads


def _files_read(events: Sequence[Event], scratch: Scratch) -> set[tuple[Kind, Path, bool]]:
    """With their real paths, and whether each was reached from the view. What the run wrote is its own."""
    found, folders = set(), set()
    own: set[Path] = set()
    for event in map(_as_source, events):
        if event.act not in _KINDS and event.act not in WRITES:
            continue
        if is_installed(event.name) or _SYSTEM.match(event.name) or not os.path.isabs(event.name):
            continue
        spelled = scratch.real(Path(event.name))
        path = Path(os.path.normpath(spelled))
        if path.is_relative_to(scratch.root.parent):
            continue
        if event.act in _KINDS and own.isdisjoint((path, *path.parents)) and not _is_routine(event, path):
            found.add((_KINDS[event.act], spelled, Path(event.name).is_relative_to(scratch.root)))
        if event.act in (Act.REPLACE, Act.REMOVE, Act.MOVE_AWAY):
            own.add(path)
        elif event.act in (Act.MAKE_FOLDER, Act.APPEND):
            folders.add(path)
    # Whether a folder or a log was there before makes no difference to a run that makes it.
    return {f for f in found if f[0] != "presence" or Path(os.path.normpath(f[1])) not in folders}


def _as_source(event: Event) -> Event:
    """Python imports a module from its compiled file, and then does not open its source."""
    if event.act == Act.READ and (compiled := re.fullmatch(r"(.*/)__pycache__/(\w+)\..*\.pyc", event.name)):
        return replace(event, name=f"{compiled[1]}{compiled[2]}.py")
    return event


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
