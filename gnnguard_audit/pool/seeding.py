"""Running the owner's code from a seed of our choice, even when it sets its own."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal
from unittest import mock

import numpy as np
import torch

from gnnguard_audit.hashing import derive_seed
from gnnguard_audit.usercode.sources import file_of

# redirect: a seed that the code sets is mixed with the job's, so twins differ.
# force: it is replaced by the job's, as if the code had been written with that one.
# keep: the code runs as it is, as in a replay.
Seeding = Literal["redirect", "force", "keep"]

_SETTERS: tuple[tuple[Any, str], ...] = (
    (torch, "manual_seed"),
    (torch.random, "manual_seed"),
    (torch.cuda, "manual_seed"),
    (torch.cuda, "manual_seed_all"),
    (np.random, "seed"),
    (random, "seed"),
)


@contextmanager
def all_seeded(seed: int, seeding: Seeding) -> Iterator[None]:
    """Python's, NumPy's and torch's global generators at a seed, and as they were afterwards."""

    def intercept(setter: Callable[[int], Any]) -> Callable[..., Any]:
        def set_seed(*positional: Any, **named: Any) -> Any:
            asked = next(iter((*positional, *named.values())), None)
            return setter(seed if seeding == "force" else derive_seed(seed, asked))

        return set_seed

    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        torch.manual_seed(seed)
        np.random.seed(seed % 2**32)
        random.seed(seed)
        if seeding != "keep":
            setters = [getattr(module, name) for module, name in _SETTERS]
            # `from torch import manual_seed` has bound the function in the owner's own module.
            bound = [
                (module, name)
                for module in filter(file_of, list(sys.modules.values()))
                for name, value in vars(module).items()
                if any(value is setter for setter in setters)
            ]
            for module, name in (*_SETTERS, *bound):
                stack.enter_context(mock.patch.object(module, name, intercept(getattr(module, name))))
        yield
