"""What kind of model file this is, judged by its content."""

from pathlib import Path
from typing import Literal

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.files import AGAIN, first_bytes, zip_names

Format = Literal["ONNX", "safetensors", "PyTorch", "TorchScript", "exported program"]
# An ONNX model is one protobuf message, which cannot be larger.
MAX_MODEL_BYTES = 2_000_000_000


def format_of(path: Path) -> Format:
    head = first_bytes(path, MAX_MODEL_BYTES)
    if head[8:9] == b"{" and not any(head[4:8]):
        return "safetensors"
    if head.startswith(b"PK"):
        names = {name.rpartition("/")[2] for name in zip_names(path, MAX_MODEL_BYTES)}
        if "constants.pkl" in names:
            return "TorchScript"
        if names & {"archive_format", "serialized_exported_program.json"}:
            return "exported program"
        if "data.pkl" in names:
            return "PyTorch"
        raise AuditError(path, "it is an archive, and no model file", "Unpack it and name the model inside.")
    if head.startswith(b"\x80"):
        return "PyTorch"
    if head.startswith(b"\x08"):
        return "ONNX"
    raise AuditError(path, "it is no ONNX, safetensors or PyTorch file", AGAIN)
