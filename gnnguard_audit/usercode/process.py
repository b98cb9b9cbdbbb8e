"""The state of the whole process, which a user's script takes for its own."""

import io
import multiprocessing
import os
import random
import signal
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch

from gnnguard_audit.usercode.switches import switches_restored

SEEDERS: tuple[tuple[Any, str], ...] = (
    (torch, "manual_seed"),
    (torch.random, "manual_seed"),
    (torch.cuda, "manual_seed"),
    (torch.cuda, "manual_seed_all"),
    (np.random, "seed"),
    (random, "seed"),
)


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _ignored(*_: Any, **__: Any) -> None:
    pass


@contextmanager
def contained() -> Iterator[None]:
    """What the code sets is undone afterwards, so that it cannot change another job's result."""
    with ExitStack() as stack:
        stack.enter_context(switches_restored())
        # Threads are the pool's to give out, and the other two fail when they are called again.
        stack.enter_context(replaced(torch, "set_num_threads", _ignored))
        stack.enter_context(replaced(torch, "set_num_interop_threads", _ignored))
        for module in (multiprocessing, torch.multiprocessing):
            stack.enter_context(replaced(module, "set_start_method", _ignored))
        # Signals are pytest's, and only the main thread may ask for them.
        stack.enter_context(replaced(signal, "signal", lambda number, _: signal.getsignal(number)))
        # A script's own flags take their defaults: pytest's are not meant for it.
        stack.enter_context(replaced(sys, "argv", sys.argv[:1]))
        yield


@contextmanager
def discarding(stream: io.IOBase) -> Iterator[None]:
    """What is written to an open file is dropped."""
    with ExitStack() as stack:
        with suppress(ValueError):  # it is closed, or is in memory
            if stream.writable() and stat.S_ISREG(os.fstat(handle := stream.fileno()).st_mode):
                stream.flush()
                stack.callback(os.close, real := os.dup(handle))
                stack.callback(os.dup2, real, handle, inheritable=False)
                stack.callback(lambda: None if stream.closed else stream.flush())
                with open(os.devnull, "wb") as nowhere:
                    os.dup2(nowhere.fileno(), handle)
        yield


def flushes_denormals() -> bool:
    return float(torch.tensor(1e-30, dtype=torch.float32, device="cpu") * 1e-10) == 0
