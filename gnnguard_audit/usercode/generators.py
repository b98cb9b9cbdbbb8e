"""Python's, NumPy's and torch's global random generators."""

import pickle
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

PYTHON, NUMPY, TORCH = GENERATORS = ("python", "numpy", "torch")
# Some generators' states, by name. They are bytes, so that a job can hold them and be hashed.
States = tuple[tuple[str, bytes], ...]


def states_of(names: Iterable[str] = GENERATORS) -> States:
    getters: dict[str, Callable[[], object]] = {
        PYTHON: random.getstate,
        NUMPY: np.random.get_state,
        TORCH: lambda: torch.get_rng_state().numpy(),
    }
    return tuple((name, pickle.dumps(getters[name]())) for name in sorted(names))


def restore(states: States) -> None:
    for name, content in states:
        state = pickle.loads(content)
        if name == TORCH:
            torch.set_rng_state(torch.from_numpy(state))
        else:
            (random.setstate if name == PYTHON else np.random.set_state)(state)


def reseed(seed: int, names: Iterable[str] = GENERATORS) -> None:
    """Not through their seeding functions, which a run of the owner's code has replaced."""
    for name in names:
        if name == PYTHON:
            random.setstate(random.Random(seed).getstate())
        elif name == NUMPY:
            np.random.set_state(np.random.RandomState(seed % 2**32).get_state())
        else:
            torch.default_generator.manual_seed(seed)
            for device in torch.cuda.default_generators if torch.cuda.is_initialized() else ():
                device.manual_seed(seed)


@contextmanager
def generators_at(seed: int) -> Iterator[None]:
    """The global generators at a seed, and as they were afterwards."""
    before = states_of()
    reseed(seed)
    # PyG names the code of each `Sequential` by `random`, and reuses any that has the name already.
    for name in [name for name in list(sys.modules) if name.startswith("torch_geometric.nn.sequential_")]:
        del sys.modules[name]
    try:
        yield
    finally:
        restore(before)
