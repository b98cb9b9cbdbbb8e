"""Keeping hundreds of runs from reporting to a tracker, or from reaching the network at all."""

import functools
import importlib
import importlib.util
import os
import socket
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from gnnguard_audit.usercode.process import replaced
from gnnguard_audit.usercode.sources import text_of

TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "COMET_START_ONLINE": "0",
    "COMET_MODE": "offline",
    "NEPTUNE_MODE": "offline",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "DVC_STUDIO_OFFLINE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
}
MLFLOW_STORE = "MLFLOW_TRACKING_URI"


@contextmanager
def trackers_off(sources: Iterable[Path]) -> Iterator[None]:
    """For a confined run, whose variables are put back when it ends."""
    # A new one each time, since MLflow remembers the folders that it has set up.
    store = Path(tempfile.gettempdir(), f"mlruns-{os.urandom(6).hex()}").as_uri()
    os.environ.update({**TRACKERS_OFF, MLFLOW_STORE: store})
    text = "\n".join(map(text_of, sources))
    with ExitStack() as stack:
        # What the code says itself would outrank those variables.
        if wandb := _named("wandb", text):
            init = wandb.init
            stack.enter_context(replaced(wandb, "init", lambda *a, **k: init(*a, **k | {"mode": "disabled"})))
            stack.enter_context(replaced(wandb, "login", lambda *_, **__: True))
        if mlflow := _named("mlflow", text):
            (private := functools.partial(mlflow.set_tracking_uri, store))()
            stack.enter_context(replaced(mlflow, "set_tracking_uri", lambda *_, **__: private()))
            stack.callback(mlflow.end_run)
        yield


def _named(library: str, text: str) -> Any:
    spec = importlib.util.find_spec(library) if f"import {library}" in text else None
    return importlib.import_module(library) if spec and spec.origin else None


@contextmanager
def disconnected() -> Iterator[list[object]]:
    """For the threads that start from now on. Gives the addresses that they were refused."""
    bystanders, refused = set(threading.enumerate()), list[object]()

    def refusing(function: Any, is_method: bool) -> Any:
        def call(*arguments: Any, **named: Any) -> Any:
            local = is_method and arguments[0].family == socket.AF_UNIX
            if local or threading.current_thread() in bystanders:
                return function(*arguments, **named)
            refused.append(arguments[is_method:])
            raise ConnectionRefusedError("an audit gives the script no network")

        return call

    with ExitStack() as stack:
        for owner, name in (
            (socket, "getaddrinfo"),
            (socket.socket, "connect"),
            (socket.socket, "connect_ex"),
        ):
            stack.enter_context(replaced(owner, name, refusing(getattr(owner, name), owner is not socket)))
        yield refused
