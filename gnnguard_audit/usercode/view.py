"""The copies and links that a run finds in its working folder.

Making them takes longer than many a run. So they stay for the next, unless it or the user has changed them.
"""

import errno
import os
import re
import shutil
import stat
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.usercode.sources import text_of

# Compiled code can write over a copy, but not through a link. So much is copied, and no data or libraries.
MOST_BYTES, MOST_ENTRIES, CROWDED = 32 << 20, 500, 100
LINKED = {"raw", "processed", "venv", "env", "site-packages", "node_modules", "__pycache__"}
# Signs that code may read above its folder. Without them, only the small folders up there are linked.
UPWARDS, FEW = re.compile(r"""[/"'\s]\.\.[/"'\\]|\.parent|pardir|dirname"""), 20
FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

FOLDER, LINK = "folder", "link"
Stamp = tuple[int, ...]
Form = str | Stamp  # a folder, a link, or a copy of the file with that stamp


class KeptView:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._made: dict[str, tuple[Form, Stamp]] = {}  # by real path, with the stamp that it was made with

    def arrange(self, folder: Path, sources: Iterable[Path]) -> set[str]:
        """Returns the real folders of which it holds every entry."""
        wanted, whole = _planned(folder, sources)
        self._made = {real: made for real, made in self._made.items() if made[0] == wanted.get(real)}
        self.tidy()
        for real, form in wanted.items():
            if real not in self._made:
                self._make(real, form)
                self._made[real] = form, _stamp(os.lstat(f"{self.root}{real}"))
        return whole

    def tidy(self) -> None:
        """Removes all that is not as it was made."""
        kept, waiting = {}, [str(self.root)]
        for folder in waiting:
            for entry in listed(folder):
                real = entry.path.removeprefix(str(self.root))
                if (made := self._made.get(real)) and made[1] == _stamp(entry.stat(follow_symlinks=False)):
                    kept[real] = made
                    waiting += [entry.path] * (made[0] == FOLDER)
                else:
                    remove(Path(entry.path))
        self._made = kept

    def _make(self, real: str, form: Form) -> None:
        mirror = f"{self.root}{real}"
        if form == FOLDER:
            try:
                os.makedirs(mirror)
            except OSError as error:
                raise _failure(real, "copied", self.root, error) from error
            return
        if form != LINK:
            with suppress(OSError):  # what cannot be read is linked
                return copy_whole(real, mirror, self.root)
        link(real, mirror, self.root)


def copy_whole(real: str, mirror: str, root: Path) -> None:
    """A copy that was cut short must not pass for the file."""
    try:
        shutil.copy2(real, mirror)
    except OSError as error:
        remove(Path(mirror))
        if error.errno in FULL:
            raise _failure(real, "copied", root, error) from error
        raise


def link(real: str, mirror: str, root: Path) -> None:
    try:
        with suppress(FileExistsError):
            os.symlink(real, mirror)
    except OSError as error:
        raise _failure(real, "linked", root, error) from error


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def listed(folder: Path | str) -> list[os.DirEntry[str]]:
    try:
        return sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return []


def _planned(folder: Path, sources: Iterable[Path]) -> tuple[dict[str, Form], set[str]]:
    """Each folder comes before what it holds."""
    wanted: dict[str, Form] = {str(path): FOLDER for path in (*reversed(folder.parents), folder)}
    del wanted[folder.anchor]
    room, count, waiting = MOST_BYTES, 0, deque([listed(folder)])
    shown = [str(folder)]
    while waiting:
        for entry in waiting.popleft():
            wanted[entry.path], count = LINK, count + 1
            if count > MOST_ENTRIES or entry.name in LINKED or entry.is_symlink():
                continue
            with suppress(OSError):
                if entry.is_file() and (status := entry.stat()).st_size <= room // 2:
                    wanted[entry.path], room = _stamp(status), room - status.st_size
                elif entry.name[0] != "." and entry.is_dir() and len(inner := listed(entry.path)) < CROWDED:
                    wanted[entry.path] = FOLDER
                    waiting.append(inner)
                    shown.append(entry.path)
    upwards = any(UPWARDS.search(text_of(file)) for file in sources)
    for above in folder.parents:
        if len(entries := listed(above)) <= FEW or upwards:
            wanted |= {entry.path: LINK for entry in entries if entry.path not in wanted}
            shown.append(str(above))
    # A folder that cannot be listed may still be passed through.
    return wanted, {path for path in shown if os.access(path, os.R_OK)}


def _stamp(status: os.stat_result) -> Stamp:
    """A folder's times change with what it holds, which is looked at apart."""
    times = () if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return status.st_ino, status.st_mode, *times


def _failure(path: str, done: str, root: Path, error: OSError) -> AuditError:
    cause = f"it cannot be {done} into the temporary folder {root.parent} ({error.strerror})"
    if error.errno in FULL:
        return AuditError(path, cause, "Free some space, or set TMPDIR.")
    return AuditError(path, cause, "Set TMPDIR to a folder that allows symbolic links. On Windows, use WSL.")
