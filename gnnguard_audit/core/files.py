"""Reading a user's file safely: it must be there, be whole, be small enough, and run no code."""

import pickle
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from gnnguard_audit.core.errors import AuditError, describe
from gnnguard_audit.core.pickles import in_protocol_2

AGAIN = "It may be damaged or cut short: get a whole copy."
MAX_DATA_BYTES = 10_000_000_000


@contextmanager
def reading(path: Path, what: str, remedy: str = AGAIN) -> Iterator[None]:
    """Names the file in whatever a parser raises."""
    try:
        yield
    except AuditError:
        raise
    except Exception as error:
        raise AuditError(path, f"it cannot be read as {what} ({describe(error)})", remedy) from error


def check_bytes(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise AuditError(path, f"it holds {size:,} bytes; the limit is {limit:,}", "Give a smaller file.")


def first_bytes(path: Path, limit: int) -> bytes:
    """The first bytes of a file of at most `limit`."""
    with reading(path, "a file", "Check the path and its permissions."):
        if not path.is_file():
            cause = "it is not a file" if path.exists() else "there is no such file"
            raise AuditError(path, cause, "Check the path: it is relative to the spec.")
        check_bytes(path, path.stat().st_size, limit)
        with path.open("rb") as file:
            head = file.read(64)
    if not head:
        raise AuditError(path, "it is empty", AGAIN)
    if head.startswith(b"version https://git-lfs"):
        raise AuditError(path, "it is a Git LFS pointer, not the file itself", "Run `git lfs pull`.")
    return head


def is_text(head: bytes) -> bool:
    """By a file's first bytes, which may end within a character."""
    return head[:2] in (b"\xff\xfe", b"\xfe\xff") or not re.search(rb"^\x80|[\x00-\x08\x0e-\x1f]", head)


def zip_names(path: Path, limit: int) -> list[str]:
    """The members of an archive that unpacks to at most `limit` bytes."""
    with reading(path, "a zip archive"), zipfile.ZipFile(path) as archive:
        check_bytes(path, sum(member.file_size for member in archive.infolist()), limit)
        return archive.namelist()


def read_inert(path: Path, allowed: Sequence[Any], remedy: str) -> Any:
    """A `torch.save` file that calls nothing but torch's own constructors and those `allowed`."""
    head = first_bytes(path, MAX_DATA_BYTES)
    if head.startswith(b"PK"):
        zip_names(path, MAX_DATA_BYTES)
    # Torch removes all of these afterwards, so those that the user has registered are left out.
    added = set(allowed) - set(torch.serialization.get_safe_globals())
    with (
        reading(path, "a PyTorch file"),
        in_protocol_2(path) as file,
        torch.serialization.safe_globals(list(added)),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            named = re.search(r"GLOBAL ([\w.]+)", str(error))
            if named:
                cause = f"it is a pickle that can run code ({named[1]}), so it was not opened"
            else:
                cause = "it is a pickle that is damaged or holds more than tensors, so it was not opened"
            raise AuditError(path, cause, remedy) from error
