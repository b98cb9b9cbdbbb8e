"""The state of the whole process, which a user's script takes for its own."""

import multiprocessing
import random
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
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
def forking() -> Iterator[None]:
    """A fork server's processes would not be confined with the code that asks for them."""
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("fork" if sys.platform == "linux" else "spawn", force=True)
    try:
        yield
    finally:
        multiprocessing.set_start_method(before, force=True)


def flushes_denormals() -> bool:
    return float(torch.tensor(1e-30, dtype=torch.float32, device="cpu") * 1e-10) == 0
