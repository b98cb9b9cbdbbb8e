"""The state of the whole process, which a user's script takes for its own."""

import multiprocessing
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch_geometric.nn import Sequential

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
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        stack.callback(torch.set_anomaly_enabled, torch.is_anomaly_enabled())
        stack.callback(_set_deterministic, torch.get_deterministic_debug_mode())
        # PyG gives the class the `forward` of the last one built, which others fall back on.
        stack.callback(setattr, Sequential, "forward", Sequential.forward)
        # Threads are the pool's to give out, and the other two fail when they are called again.
        stack.enter_context(replaced(torch, "set_num_threads", _ignored))
        stack.enter_context(replaced(torch, "set_num_interop_threads", _ignored))
        for module in (multiprocessing, torch.multiprocessing):
            stack.enter_context(replaced(module, "set_start_method", _ignored))
        # A script's own flags take their defaults: pytest's are not meant for it.
        stack.enter_context(replaced(sys, "argv", sys.argv[:1]))
        yield


def _set_deterministic(mode: int) -> None:
    if mode != torch.get_deterministic_debug_mode():
        torch.set_deterministic_debug_mode(mode)
