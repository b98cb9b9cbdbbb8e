"""Where a spec's record lies, and writing a file that takes the place of no other."""

import os
import secrets
from pathlib import Path

from gnnguard_audit.core.errors import AuditError

SPEC_SUFFIX, RECORD_SUFFIX = ".audit.toml", ".record.json"


def record_path(folder: Path, name: str) -> Path:
    return folder / f"{name}{RECORD_SUFFIX}"


def write_new(path: Path, content: bytes) -> None:
    """The file is whole or absent, whenever this is interrupted."""
    draft = path.with_name(f"tmp{secrets.token_hex(4)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            _place(draft, path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        remedy = "Nothing was overwritten. Mend that, and run the command again."
        raise AuditError(path, f"it cannot be written ({error.strerror})", remedy) from error


def _place(draft: Path, path: Path) -> None:
    try:
        os.link(draft, path)  # unlike a rename, it fails if the name is taken
    except OSError:
        if os.path.lexists(path):
            raise
        draft.rename(path)  # this file system has no hard links
