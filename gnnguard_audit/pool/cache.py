"""Results on disk, one file each. Any of it may be deleted at any time between runs."""

import os
import tempfile
from pathlib import Path

from gnnguard_audit.errors import AuditError
from gnnguard_audit.hashing import digest

SUFFIX, CHECK = ".result", 64


class Cache:
    """An entry is the hash of its key and content, then safetensors. One that fails the hash is absent."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            if not folder.exists():
                # It holds copies of the target and the fingerprint, so other users and git are kept out.
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                (folder / ".gitignore").write_text("*\n")
        except OSError as error:
            raise self.unwritable(error) from error

    def read(self, key: str) -> bytes | None:
        try:
            entry = (self.folder / f"{key}{SUFFIX}").read_bytes()
        except OSError:
            return None
        return entry[CHECK:] if entry[:CHECK] == digest(key, entry[CHECK:]).encode() else None

    def write(self, key: str, content: bytes) -> None:
        try:
            write_atomically(self.folder / f"{key}{SUFFIX}", digest(key, content).encode() + content)
        except OSError as error:
            raise self.unwritable(error) from error

    def unwritable(self, error: OSError) -> AuditError:
        cause = f"the cache cannot be written ({error.strerror})"
        return AuditError(
            self.folder, cause, "Free some space, or name another folder with --gnnguard-cache."
        )


def write_atomically(path: Path, content: bytes) -> None:
    """The file is whole or as it was, and only its owner can read it."""
    handle, temporary = tempfile.mkstemp(dir=path.parent, suffix=".partial")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
