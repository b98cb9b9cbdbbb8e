"""The state of the whole process, which a user's script takes for its own."""

import multiprocessing
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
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


@dataclass(frozen=True)
class Generators:
    """Python's, NumPy's and torch's global generators, as they were when this was made."""

    python: Any = field(default_factory=random.getstate)
    numpy: Any = field(default_factory=np.random.get_state)
    cpu: Any = field(default_factory=torch.get_rng_state)

    def restore(self) -> None:
        random.setstate(self.python)
        np.random.set_state(self.numpy)
        torch.set_rng_state(self.cpu)


@contextmanager
def generators_at(state: int | Generators) -> Iterator[None]:
    """The global generators at a seed or a saved state, and as they were afterwards."""
    before = Generators()
    if isinstance(state, Generators):
        state.restore()
    else:
        torch.default_generator.manual_seed(state)
        if torch.cuda.is_initialized():
            for device in torch.cuda.default_generators:
                device.manual_seed(state)
        # Not by their seeding functions, which a job may have replaced.
        np.random.set_state(np.random.RandomState(state % 2**32).get_state())
        random.setstate(random.Random(state).getstate())
    # PyG names the code of each `Sequential` by `random`, and reuses any that has the name already.
    for name in [name for name in list(sys.modules) if name.startswith("torch_geometric.nn.sequential_")]:
        del sys.modules[name]
    try:
        yield
    finally:
        before.restore()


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
