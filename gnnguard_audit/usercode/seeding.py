"""Running the owner's code from a seed of our choice, even when it sets its own."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import torch

from gnnguard_audit.hashing import derive_seed
from gnnguard_audit.usercode.process import SEEDERS, generators_at, replaced
from gnnguard_audit.usercode.sources import file_of

# redirect: a seed that the code sets is mixed with the job's, so twins differ.
# force: it is replaced by the job's, as if the code had been written with that one.
# keep: the code runs as it is, as in a replay.
Seeding = Literal["redirect", "force", "keep"]

_JOBS: list[tuple[int, Seeding]] = []


def _steered(setter: Callable[..., Any]) -> Callable[..., Any]:
    # A module that is imported during one job may keep this for the next, so it looks the job up.
    def set_seed(*positional: Any, **named: Any) -> Any:
        seed, seeding = _JOBS[-1] if _JOBS else (0, "keep")
        if seeding == "keep":
            return setter(*positional, **named)
        asked = next(iter((*positional, *named.values())), None)
        return setter(seed % 2**32 if seeding == "force" else derive_seed(seed, asked))

    return set_seed


@contextmanager
def all_seeded(seed: int, seeding: Seeding) -> Iterator[None]:
    """Python's, NumPy's and torch's global generators at a seed, and as they were afterwards."""
    with generators_at(seed), ExitStack() as stack:
        if not _JOBS:
            setters = {id(getattr(module, name)) for module, name in SEEDERS}
            # `from torch import manual_seed` has bound the function in the owner's own module.
            bound = [
                (module, name)
                for key, module in list(sys.modules.items())
                if key == "__main__" or file_of(module)
                for name, value in vars(module).items()
                if id(value) in setters
            ]
            for module, name in (*SEEDERS, *bound):
                stack.enter_context(replaced(module, name, _steered(getattr(module, name))))
        _JOBS.append((seed, seeding))
        stack.callback(_JOBS.pop)
        yield


def with_present_seed(function: Callable[[], Any]) -> Any:
    """For a `build` that seeds itself: any seed that it sets is the one that torch was last given."""
    if _JOBS:
        return function()
    state = torch.get_rng_state()
    with all_seeded(torch.initial_seed(), "force"):
        torch.set_rng_state(state)
        result = function()
        state = torch.get_rng_state()
    torch.set_rng_state(state)
    return result
