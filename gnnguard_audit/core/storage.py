"""Hashing a file, and writing one so that an interruption leaves it whole or as it was."""

import hashlib
import os
import secrets
from pathlib import Path


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_atomically(path: Path, content: bytes, private: bool = True) -> None:
    """Only its owner can read a `private` file."""
    draft, mode = path.with_name(f"tmp{secrets.token_hex(4)}.partial"), 0o600 if private else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
