"""What kind of model file this is, judged by its content."""

from pathlib import Path
from typing import Literal

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.files import AGAIN, first_bytes, is_text, zip_names

Format = Literal["ONNX", "safetensors", "PyTorch", "TorchScript", "exported program"]
# An ONNX model is one protobuf message, which cannot be larger.
MAX_MODEL_BYTES = 2_000_000_000
EXPORT = "Ask for an ONNX export of it."
# Whole files of other formats, by a mark and its place.
OTHERS = {
    (4, b"ORTM"): ("in onnxruntime's own .ort format", "Ask for the ONNX file that it was converted from."),
    (4, b"TFL3"): ("a TensorFlow Lite file", EXPORT),
    (0, b"\x89HDF"): ("an HDF5 file, such as Keras writes", EXPORT),
    (0, b"\x93NUMPY"): ("a NumPy array", "Ask for an ONNX file or a state dict."),
    (0, b"\x1f\x8b\x08"): ("packed with gzip", "Unpack it and name the model inside."),
}


def format_of(path: Path) -> Format:
    head = first_bytes(path, MAX_MODEL_BYTES)
    if head[8:9] == b"{" and not any(head[4:8]):
        return "safetensors"
    for (place, mark), (kind, remedy) in OTHERS.items():
        if head.startswith(mark, place):
            raise AuditError(path, f"it is {kind}, which cannot be read", remedy)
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
    remedy = "It holds text: name the model's own file." if len(head) > 8 and is_text(head) else AGAIN
    raise AuditError(path, "it is no ONNX, safetensors or PyTorch file", remedy)
