"""The child process that runs one ONNX model. It is started as a script, and imports none of the package."""

import faulthandler
import os
import pickle
import sys
from typing import Any, BinaryIO

import numpy as np
import onnxruntime

MAX_ANSWER_BYTES = 1_000_000_000
LANES = 32  # the columns of a scatter that are searched for repeated indices


def load(model: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    # One thread, because scatters race on several. No fusions, because some lower the precision.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.log_severity_level = 4
    options.add_session_config_entry("session.load_model_format", "ONNX")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)


def run(session: Any, feeds: dict[str, Any], outputs: list[str], scatters: list[Any]) -> Any:
    """The outputs, and whether one of the (indices, updates, axis) scatters lost a value."""
    names = list({*outputs, *(name for scatter in scatters for name in scatter[:2])})
    values = dict(zip(names, session.run(names, feeds), strict=True))
    if sum(values[name].nbytes for name in outputs) > MAX_ANSWER_BYTES:
        raise ValueError(f"its answer is larger than {MAX_ANSWER_BYTES:,} bytes")
    lost = any(collide(values[indices], values[updates], axis) for indices, updates, axis in scatters)
    return {name: values[name] for name in outputs}, lost


def collide(indices: np.ndarray, updates: np.ndarray, axis: int | None) -> bool:
    """Whether different real numbers are written to one place. ScatterND has no axis."""
    if not updates.size or updates.dtype.kind != "f":
        return False
    if axis is None:
        places = np.unique(indices.reshape(-1, indices.shape[-1]), axis=0, return_inverse=True)[1]
        indices, updates = places.reshape(-1, 1), updates.reshape(places.size, -1)
    else:
        indices, updates = (np.moveaxis(a, axis, 0).reshape(a.shape[axis], -1) for a in (indices, updates))
        lanes = slice(None, None, 1 + indices.shape[1] // LANES)
        indices, updates = indices[:, lanes], updates[:, lanes]
    order = indices.argsort(0)
    indices, updates = (np.take_along_axis(a, order, 0) for a in (indices, updates))
    return bool(
        ((indices[1:] == indices[:-1]) & ~np.isclose(updates[1:], updates[:-1], equal_nan=True)).any()
    )


def serve(requests: BinaryIO, replies: BinaryIO) -> None:
    session = None
    while True:
        seconds, request = pickle.load(requests)
        # The parent enforces the limit. This ends a hung model whose parent was killed.
        faulthandler.dump_traceback_later(seconds + 10, exit=True)
        try:
            if isinstance(request, bytes):
                session = reply = None  # so that two models are never held at once
                session = load(request)
            else:
                reply = run(session, *request)
        except Exception as error:
            reply = str(error) or type(error).__name__
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


if __name__ == "__main__":
    onnxruntime.disable_telemetry_events()  # Windows' own tracing does not read ORT_DISABLE_TELEMETRY
    # Whatever the runtime prints must stay out of the replies.
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    serve(sys.stdin.buffer, channel)
