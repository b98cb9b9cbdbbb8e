"""A fingerprint on disk: one safetensors file, with its format, its target and its own hash in the header."""

from pathlib import Path

import safetensors
import safetensors.torch

from gnnguard_audit.core.errors import AuditError, describe
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.storage import write_atomically

KIND, FORMAT = "gnnguard-fingerprint", 1
REBUILD = "Name another file in `fingerprint`, and a new one will be built there."


def save_fingerprint(
    path: Path, tensors: Tensors, task: str, target: str, from_data: bool, data: str | None = None
) -> None:
    """`data` is the hash of the data, for a fingerprint that is a choice of its items."""
    header = {"kind": KIND, "format": str(FORMAT), "task": task, "target": target, "sha256": digest(tensors)}
    header["start"] = "data" if from_data else "random"
    header |= {"data": data} if data else {}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, safetensors.torch.save(tensors, header))
    except OSError as error:
        cause = f"the fingerprint cannot be written ({error.strerror})"
        raise AuditError(path, cause, "Name a writable file in `fingerprint`.") from error


def load_fingerprint(path: Path, task: str, target: str, may_send_data: bool, data: str) -> Tensors:
    try:
        with safetensors.safe_open(path, "pt") as file:
            header, names = file.metadata() or {}, file.keys()
            tensors = {name: file.get_tensor(name) for name in names} if header.get("kind") == KIND else {}
    except (OSError, safetensors.SafetensorError) as error:
        raise AuditError(path, f"it is not a whole fingerprint file ({describe(error)})", REBUILD) from error
    if header.get("kind") != KIND:
        raise AuditError(path, "it is not a fingerprint file", REBUILD)
    if header.get("format") != str(FORMAT):
        cause = f"it has format {header.get('format')}, and this release reads format {FORMAT}"
        raise AuditError(path, cause, "Upgrade gnnguard-audit.")
    if header.get("sha256") != digest(tensors):
        raise AuditError(path, "the fingerprint is damaged", f"Restore it from a copy. Or: {REBUILD}")
    if (header.get("task"), header.get("target")) != (task, target):
        raise AuditError(path, "this fingerprint was made for another target", REBUILD)
    if header.get("data", data) != data:
        raise AuditError(path, "this fingerprint is a choice of items of other data", REBUILD)
    if header.get("start") == "data" and not may_send_data:
        raise AuditError(
            path, "this fingerprint grew from real data, which `probe_data` forbids to send", REBUILD
        )
    return tensors
