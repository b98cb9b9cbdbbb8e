"""The writes that Landlock denied a run. The run may have carried on as if they had succeeded."""

import os
from collections.abc import Sequence
from pathlib import Path

from gnnguard_audit.usercode.journal import WRITES, Act, Event
from gnnguard_audit.usercode.redirection import DEVICES
from gnnguard_audit.usercode.scratch import Scratch
from gnnguard_audit.usercode.sources import is_installed


def first_denied(events: Sequence[Event], scratch: Scratch, folder: Path) -> Path | None:
    """A tool's own cache or lock counts only if the run went on to read it."""
    excused: set[Path] = set()
    for event in events:
        if event.act == Act.READ and excused and (path := _reached(event)) in excused:
            return path
        if event.act not in WRITES or not event.by_system or event.name.startswith(DEVICES):
            continue
        path = _reached(event)
        # These would have failed in any case.
        needless = event.act == (Act.MAKE_FOLDER if os.path.lexists(path) else Act.REMOVE)
        if needless or path.is_relative_to(scratch.root.parent) or str(path).startswith(DEVICES):
            continue
        if not any(
            p.name.startswith((".", "__pycache__")) for p in {*path.parents} - {folder, *folder.parents}
        ):
            return path
        excused.add(path)
    return None


def first_missed(events: Sequence[Event], scratch: Scratch) -> Path | None:
    """A file that the run saved privately, and that compiled code then read at its real path."""
    saved = set()
    for event in events:
        if event.act == Act.REPLACE:
            saved.add(scratch.real(_reached(event)))
        elif event.act == Act.READ and event.by_system and saved and not is_installed(event.name):
            path = _reached(event)
            if path in saved and os.path.isfile(scratch.mirror(path)) and scratch.find(path) != path:
                return path
    return None


def _reached(event: Event) -> Path:
    path = Path(event.name)
    if event.act in (Act.REMOVE, Act.MOVE_AWAY, Act.MAKE_FOLDER) and path.name != "..":
        return Path(os.path.realpath(path.parent), path.name)
    return Path(os.path.realpath(path))
