"""Ownership and privacy audits of graph neural networks."""

import os
from typing import TYPE_CHECKING, Any

from gnnguard_audit.core.errors import AuditError

if TYPE_CHECKING:
    from gnnguard_audit.models.onnx.export import export_onnx

__all__ = ["AuditError", "export_onnx"]

# onnxruntime reads this once, as it starts, and PyTorch's exporter or a user's code may be what starts it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def __getattr__(name: str) -> Any:
    """Every pytest run imports this package, so what needs torch waits until it is asked for."""
    if name == "export_onnx":
        from gnnguard_audit.models.onnx.export import export_onnx

        return export_onnx
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
