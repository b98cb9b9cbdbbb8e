"""Keeping secret files out of git.

A rule goes into the `.gitignore` beside its file. That one outranks all the others, and it holds in a
repository that is made later, and in a copy of the folder.
"""

import codecs
import os
import re
import shutil
import subprocess
from itertools import takewhile
from pathlib import Path

from gnnguard_audit.core.errors import AuditError

NAME = ".gitignore"
DRAFT = "/tmp????????.partial"  # what a run leaves if it is killed while it writes a file
CACHE_ENTRIES = (
    f"/{'?' * 64}.result",
    f"/{'?' * 64}-*.result",
    f"/{'?' * 64}.lock",
    "/writable.result",
    DRAFT,
)


def ignore_file(path: Path, *patterns: str) -> None:
    """The file need not exist yet. Of a link, the file that it leads to is ignored too."""
    for file in {path.parent.resolve() / path.name, path.resolve()}:
        # A pattern has no way to spell a line break, and `?` stands for any one character.
        name = re.sub(r"[\r\n]", "?", re.sub(r"[\\*?\[ ]", r"\\\g<0>", file.name))
        file.parent.mkdir(parents=True, exist_ok=True)
        _add_rules(file.parent, [f"/{name}", *patterns])


def private_folder(folder: Path, *patterns: str) -> None:
    """Makes the folder, and has git ignore these patterns in it. The user may keep other files there."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # In a folder that holds nothing of the user's, git is left with nothing to show.
    own = [] if any(folder.iterdir()) else [f"/{NAME}"]
    _add_rules(folder, [*own, *patterns])


def in_repository(folder: Path) -> bool:
    return any((above / ".git").exists() for above in (folder.resolve(), *folder.resolve().parents))


def refuse_tracked(path: Path) -> None:
    """No rule holds for a file that git already tracks."""
    if not (path.exists() and in_repository(path.parent) and shutil.which("git")):
        return
    command = ["git", "--literal-pathspecs", "ls-files", "--error-unmatch", "--", path.name]
    if subprocess.run(command, cwd=path.parent, capture_output=True).returncode == 0:
        cause = "git tracks this file, and the audit would write secrets to it"
        raise AuditError(path, cause, "Run `git rm --cached` on it, which leaves the file where it is.")


def _add_rules(folder: Path, rules: list[str]) -> None:
    file = folder / NAME
    present = file.read_bytes() if file.exists() else b""
    # A later `!` line could undo a rule.
    lines = reversed(present.splitlines())
    in_force = set(takewhile(lambda line: not line.startswith(b"!"), lines))
    missing = [line for line in map(os.fsencode, rules) if line not in in_force]
    # No secret can be written to a read-only folder either.
    if not missing or not os.access(folder, os.W_OK):
        return
    if file.is_symlink() or present.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        if in_repository(folder):
            kind = "a link" if file.is_symlink() else "UTF-16 text"
            cause = f"it is {kind}, which git does not read, so it cannot keep secrets out of git"
            raise AuditError(file, cause, "Put a plain UTF-8 file in its place.")
        return
    end = b"\r\n" if b"\r\n" in present else b"\n"
    start = end if present and not present.endswith(b"\n") else b""
    with file.open("ab") as opened:
        opened.write(start + b"".join(line + end for line in missing))
