"""Results on disk, one file each. Any of it may be deleted at any time between runs."""

import os
from contextlib import suppress
from pathlib import Path

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.gitignore import CACHE_ENTRIES, private_folder
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.core.storage import write_atomically

SUFFIX, CHECK = ".result", 64


class Cache:
    """An entry is the hash of its key and content, then safetensors. One that fails the hash is absent."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self.made()
        except OSError as error:
            raise self.unwritable(error) from error

    def made(self) -> Path:
        # It holds copies of the target and the fingerprint, so git is kept out.
        private_folder(self.folder, *CACHE_ENTRIES)
        return self.folder

    def has(self, key: str) -> bool:
        """Only `read` finds out whether it is whole."""
        return os.path.isfile(self._path(key))

    def read(self, key: str) -> bytes | None:
        """An entry that is damaged is deleted."""
        with suppress(OSError):
            with self._path(key).open("rb") as file:
                check, content = file.read(CHECK), file.read()
            if check == digest(key, content).encode():
                return content
        with suppress(OSError):
            self._path(key).unlink()
        return None

    def write(self, key: str, content: bytes) -> None:
        try:
            if not self.folder.exists():
                self.made()
            write_atomically(self._path(key), digest(key, content).encode() + content)
        except OSError as error:
            raise self.unwritable(error) from error

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}{SUFFIX}"

    def unwritable(self, error: OSError) -> AuditError:
        cause = f"the cache cannot be written ({error.strerror})"
        return AuditError(
            self.folder, cause, "Free some space, or name another folder with --gnnguard-cache."
        )
