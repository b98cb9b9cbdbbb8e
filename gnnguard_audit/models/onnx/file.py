"""An ONNX file as one message that refers to nothing outside itself."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import NodeProto, TensorProto, numpy_helper

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.files import AGAIN, check_bytes, reading
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.storage import file_digest
from gnnguard_audit.models.formats import MAX_MODEL_BYTES

# onnxruntime's own operators, which its optimiser and quantiser write, are not custom code.
DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft", "com.microsoft.nchwc")
SCATTERS = ("Scatter", "ScatterElements", "ScatterND")
PRODUCTS = ("MatMul", "Gemm", "Einsum", "FusedMatMul")
FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16)
QUANTISED = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16)


@dataclass(frozen=True)
class Port:
    """An input or an output. An axis is its fixed size, or else its name."""

    name: str
    dtype: np.dtype
    shape: tuple[int | str, ...] | None

    def size(self, axis: int) -> int | None:
        size = self.shape[axis] if self.shape and -len(self.shape) <= axis < len(self.shape) else None
        return size if isinstance(size, int) else None

    def __str__(self) -> str:
        shape = "of any shape" if self.shape is None else f"[{', '.join(map(str, self.shape))}]"
        return f"{self.name}: {self.dtype} {shape}"


class OnnxFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path, "ONNX"):
            content = path.read_bytes()
            self.proto = onnx.load_model_from_string(content)
            graph = self.proto.graph
            if not graph.output or not self.proto.opset_import:
                raise AuditError(path, "it holds no whole ONNX model", AGAIN)
            parts = list(_parts(self.proto))
            self._tensors = [part for part in parts if isinstance(part, TensorProto)]
            self._refuse_custom([part for part in parts if isinstance(part, NodeProto)])
            self.side_files = self._take_in_external_data(len(content))
            own = hashlib.sha256(content).hexdigest()
            self.digest = digest(own, [file_digest(p) for p in self.side_files]) if self.side_files else own
            # Older exporters list the weights among the inputs.
            stored = {tensor.name for tensor in graph.initializer}
            self.inputs = [self._port(value) for value in graph.input if value.name not in stored]
            self.outputs = [_port(value) for value in graph.output if value.type.HasField("tensor_type")]

    def weights(self) -> Tensors:
        """Quantised ones come without their scales, and less their median."""
        tensors = [t for t in self._tensors if t.data_type in (*FLOATS, *QUANTISED) and t.dims]
        with reading(self.path, "ONNX"):
            return {f"{index}:{tensor.name}": _as_floats(tensor) for index, tensor in enumerate(tensors)}

    def initializers(self) -> dict[str, np.ndarray]:
        """The weights that a run can be given others for, in the order of their first use."""
        stored = {t.name: t for t in self.proto.graph.initializer if t.data_type in FLOATS}
        used = dict.fromkeys(name for node in self.proto.graph.node for name in node.input if name in stored)
        with reading(self.path, "ONNX"):
            arrays = {name: numpy_helper.to_array(stored[name]) for name in used}
        return {name: values for name, values in arrays.items() if values.size > 1}

    def sizes(self) -> list[int]:
        """Any size that the export froze is among these: a small constant, or a stored index's range."""
        found: set[int] = set()
        for tensor in self._tensors:
            if tensor.data_type == TensorProto.INT64:
                with suppress(ValueError):
                    values = numpy_helper.to_array(tensor).ravel()
                    found.update(values.tolist() if len(values) <= 3 else [int(values.max()) + 1])
        return sorted((size for size in found if 2 < size < 2**31 - 1), reverse=True)

    def overwrites(self) -> list[NodeProto]:
        """The scatters with no reduction. They are wrong if, and only if, their indices repeat."""
        return [
            node
            for node in self.proto.graph.node
            if node.op_type in SCATTERS
            and len(node.input) == 3
            and not any(a.name == "reduction" and a.s != b"none" for a in node.attribute)
        ]

    def normalises(self, name: str) -> bool:
        """Whether the rows of this input are summed or softmaxed before it meets the features."""
        reached = {name}
        for node in self.proto.graph.node:
            if reached.intersection(node.input) and node.op_type not in (*PRODUCTS, "Shape"):
                if node.op_type in ("ReduceSum", "ReduceL1", "Softmax"):
                    return True
                reached.update(node.output)
        return False

    def _port(self, value: Any) -> Port:
        if not value.type.HasField("tensor_type"):
            cause = f"its input `{value.name}` is not a tensor"
            raise AuditError(self.path, cause, "Ask for an export that takes plain tensors.")
        return _port(value)

    def _refuse_custom(self, nodes: list[NodeProto]) -> None:
        own = {(function.domain, function.name) for function in self.proto.functions}
        for node in nodes:
            # EPContext points at a compiled library.
            known = node.domain in DOMAINS and node.op_type != "EPContext"
            if not known and (node.domain, node.op_type) not in own:
                cause = f"it uses the custom operator {node.domain}::{node.op_type}, which is never run"
                raise AuditError(self.path, cause, "Ask for an export in standard ONNX operators.")

    def _take_in_external_data(self, total: int) -> list[Path]:
        """Read here rather than by onnxruntime, so that what was checked and hashed is what runs."""
        files = set()
        for tensor in self._tensors:
            if tensor.data_location != TensorProto.EXTERNAL:
                continue
            entries = {entry.key: entry.value for entry in tensor.external_data}
            location = entries.get("location", "")
            file = self._side_file(location)
            if not file.is_file():
                cause = f"its external data {location!r} is missing"
                raise AuditError(self.path, cause, "Put that file beside the model, under that name.")
            size, offset = file.stat().st_size, int(entries.get("offset", 0))
            length = int(entries.get("length", size - offset))
            if not 0 <= offset <= offset + length <= size:
                raise AuditError(file, f"it is shorter than {self.path.name} says", AGAIN)
            total += length
            check_bytes(self.path, max(total, size), MAX_MODEL_BYTES)
            with file.open("rb") as stream:
                stream.seek(offset)
                tensor.raw_data = stream.read(length)
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
            files.add(file)
        return sorted(files)

    def _side_file(self, location: str) -> Path:
        folder = self.path.parent.resolve()
        named = Path(os.path.normpath(folder / location))
        if (file := (folder / location).resolve()).is_relative_to(folder):
            return file
        # A model hub's cache keeps both as links into one folder. The link's name orders the hashes.
        if named.is_relative_to(folder) and named.resolve().parent == self.path.resolve().parent:
            return named
        cause = f"its external data {location!r} lies outside its own folder, so it was not read"
        remedy = (
            "Ask for an export whose weights are in it or beside it. If that is a link of your own, put a"
            " copy of the file in its place."
        )
        raise AuditError(self.path, cause, remedy)


def _as_floats(tensor: Any) -> torch.Tensor:
    values = torch.from_numpy(numpy_helper.to_array(tensor).astype(np.float32))
    return values - values.median() if tensor.data_type in QUANTISED else values


def _parts(message: Any) -> Iterator[Any]:
    """Every message inside this one: tensors also hide in attributes, subgraphs and functions."""
    yield message
    if not isinstance(message, TensorProto | onnx.ValueInfoProto):
        for field, value in message.ListFields():
            if field.message_type is not None:
                for part in [value] if hasattr(value, "ListFields") else value:
                    yield from _parts(part)


def _port(value: Any) -> Port:
    tensor = value.type.tensor_type
    axes = tuple(d.dim_value if d.dim_value > 0 else d.dim_param or "?" for d in tensor.shape.dim)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type or TensorProto.FLOAT)
    return Port(value.name, dtype, axes if tensor.HasField("shape") else None)
