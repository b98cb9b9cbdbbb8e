"""Running an ONNX file in a child process, under limits of time and memory."""

import os
import pickle
import subprocess
import sys
import time
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import psutil

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.models.onnx.file import OnnxFile

WORKER = Path(__file__).with_name("worker.py")
POLL_SECONDS = 0.01
ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # glibc otherwise returns each call's messages to the kernel, and the page faults cost most of the next.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(512 << 20),
}
REEXPORT = "Ask for a working export, such as `export_onnx` writes."


@dataclass(frozen=True)
class Limits:
    seconds: float = 30  # for one call
    memory_gb: float = 4

    @staticmethod
    def for_messages(values: int) -> Limits:
        """Room for a graph whose edges carry this many values, as ONNX holds them all at once."""
        memory = min(Limits.memory_gb + 24e-9 * values, 0.75e-9 * psutil.virtual_memory().total)
        return Limits(round(Limits.seconds + 2e-7 * values), round(memory, 1))


class Stopped(AuditError):
    """The model's process has ended, and no query will be answered."""


class RunError(Exception):
    """The model refused these inputs. It may take others."""


class OnnxProcess:
    """After a hang, a crash or the memory limit, every later call fails at once with the same error."""

    def __init__(self, file: OnnxFile, limits: Limits) -> None:
        self.file, self.path, self.limits = file, file.path, limits
        self.overwrote = False  # a watched scatter lost a value
        self._dead: AuditError | None = None
        self._outputs = [port.name for port in file.outputs]
        self._watched: list[Any] = []
        self._overrides: dict[str, np.ndarray] = {}
        self._child = subprocess.Popen(
            [sys.executable, "-P", str(WORKER)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | ENVIRONMENT,
        )
        self._courier = ThreadPoolExecutor(1)
        self.close = weakref.finalize(self, _end, self._child, self._courier)
        self._load(file.proto)

    def run(self, feeds: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        outputs, lost = self._call((feeds | self._overrides, self._outputs, self._watched))
        self.overwrote |= lost
        return outputs

    @contextmanager
    def watching(self) -> Iterator[None]:
        """For this long a copy runs, which also returns what the scatters without a reduction are given.

        More outputs can change how a graph rounds, so no verdict may rest on the copy's answers.
        """
        scatters = self.file.overwrites()
        if not scatters:
            yield
            return
        model = onnx.ModelProto()
        model.CopyFrom(self.file.proto)
        shown = {name for node in scatters for name in node.input[1:]} - set(self._outputs)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(shown))
        self._load(model)
        self._watched = [(*n.input[1:], None if n.op_type == "ScatterND" else _axis(n)) for n in scatters]
        try:
            yield
        finally:
            self._watched = []
            if self.close.alive:
                self._load(self.file.proto)

    @contextmanager
    def overridable(self, stored: dict[str, np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
        """For this long a copy runs, which takes these initializers from the dictionary that is yielded."""
        model = onnx.ModelProto()
        model.CopyFrom(self.file.proto)
        listed = {value.name for value in model.graph.input}
        model.graph.input.extend(
            onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            for tensor in model.graph.initializer
            if tensor.name in stored.keys() - listed
        )
        self._load(model)
        try:
            yield self._overrides
        finally:
            self._overrides.clear()
            if self.close.alive:
                self._load(self.file.proto)

    def stop(self, cause: str, remedy: str) -> AuditError:
        self.close()
        self._dead = Stopped(self.path, cause, remedy)
        return self._dead

    def check_alive(self) -> None:
        if self._dead:
            raise Stopped(*self._dead.args)

    def _load(self, model: onnx.ModelProto) -> None:
        try:
            self._call(model.SerializeToString())
        except RunError as error:
            raise self.stop(f"onnxruntime cannot load it ({error})", REEXPORT) from error

    def _call(self, request: Any) -> Any:
        self.check_alive()
        seconds, memory = self.limits.seconds, self.limits.memory_gb
        hungry = (
            f"it needed more than its {memory:g} GB of memory",
            "If it is that large, raise `max_memory_gb`.",
        )
        deadline = time.monotonic() + seconds
        exchange = self._courier.submit(_exchange, self._child, (seconds, request))
        try:
            while not wait([exchange], POLL_SECONDS).done:
                if self._memory() > memory * 1e9:
                    raise self.stop(*hungry)
                if time.monotonic() > deadline:
                    cause = f"it gave no answer within its time limit of {seconds:g} seconds"
                    raise self.stop(cause, "It hangs; or, if it is that slow, raise `max_seconds`.")
            reply = exchange.result()
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            self.close()
            raise self.stop(f"it crashed its process (status {self._child.returncode})", REEXPORT) from error
        except BaseException:
            self.close()
            raise
        if not isinstance(reply, str):
            return reply
        if any(
            sign in reply for sign in ("bad_alloc", "bad allocation", "Failed to allocate", "MemoryError")
        ):
            raise self.stop(*hungry)
        raise RunError(" ".join(reply.split())[-400:])

    def _memory(self) -> int:
        # A virtual environment's launcher may have started the real interpreter as its own child.
        with suppress(psutil.Error):
            child = psutil.Process(self._child.pid)
            return sum(p.memory_info().rss for p in [child, *(child.children() if os.name == "nt" else ())])
        return 0


def _axis(node: Any) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)


def _exchange(child: Any, request: Any) -> Any:
    pickle.dump(request, child.stdin, pickle.HIGHEST_PROTOCOL)
    child.stdin.flush()
    return pickle.load(child.stdout)


def _end(child: Any, courier: ThreadPoolExecutor) -> None:
    child.kill()
    child.wait()
    # The collector may call this on the courier's own thread, which cannot wait for itself.
    courier.shutdown(wait=False)
    for pipe in (child.stdin, child.stdout):
        with suppress(OSError):
            pipe.close()
