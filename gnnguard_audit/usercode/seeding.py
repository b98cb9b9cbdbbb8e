"""Running the owner's code from another seed, and recording the seeds that it sets itself."""

import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from gnnguard_audit.core.hashing import derive_seed
from gnnguard_audit.findings.texts import LEAST_HIDDEN
from gnnguard_audit.usercode.generators import (
    GENERATORS,
    NUMPY,
    PYTHON,
    TORCH,
    States,
    generators_at,
    reseed,
    restore,
)
from gnnguard_audit.usercode.process import SEEDERS, replaced
from gnnguard_audit.usercode.sources import file_of, source_of

HOUR, FOLLOWING = 3600, 1000


@dataclass(frozen=True)
class KeptSeed:
    value: int
    place: str  # the file and line that set it


@dataclass(frozen=True, kw_only=True)
class Seeding:
    """What a run's own seed takes the place of: the generators' unseeded state, and the owner's `secret`.

    Any other seed that the code sets is part of the recipe. A stranger who has the code has that seed too,
    so the run keeps it.
    """

    secret: int | None = field(default=None, repr=False)
    vary_all: bool = False  # the other seeds are varied too. No accusation can rest on such runs
    # What `load` left in the generators, for a run that does not call it.
    before_build: States = field(default=(), repr=False)
    before_train: States = field(default=(), repr=False)
    fixed_by: KeptSeed | None = None  # the seed that torch's state in `before_build` follows from


VARY_ALL = Seeding(vary_all=True)


@dataclass(frozen=True)
class ScriptOrder:
    """One order in which the owner's script may have set its seed, loaded its data and built its model."""

    twins: Seeding
    replay: Seeding


class SeededRun:
    def __init__(self, seed: int, seeding: Seeding) -> None:
        self.seed, self.seeding = seed, seeding
        self.kept: dict[str, KeptSeed] = {}  # the generators that now follow from a seed of the recipe's
        self._building = False
        self.varying = {seed}  # the seeds that follow from the run's own

    def settle(self) -> None:
        """Torch can be seeded, or put back, without its seeding functions. Its generator tells."""
        now, kept = torch.default_generator.initial_seed(), self.kept.get(TORCH)
        if kept and kept.value % 2**64 == now:
            return
        if now in self.varying or _offset(now, self.seeding.secret) is not None:
            self.kept.pop(TORCH, None)
        else:
            self.kept[TORCH] = KeptSeed(now, _place())

    def begin_build(self) -> None:
        """The secret varies only from here on, so that all runs share a split that was drawn from it."""
        self.settle()
        self._building = True
        if self.seeding.vary_all:
            self.kept.clear()
        elif self.seeding.secret is not None:
            # The owner says that the secret drew the first weights, so it was set after any other seed.
            self.kept.pop(TORCH, None)
        reseed(self.seed, [name for name in GENERATORS if name not in self.kept])
        restore(self.seeding.before_build)
        if self.seeding.fixed_by:
            self.kept[TORCH] = self.seeding.fixed_by

    def begin_script_build(self) -> None:
        """A script sets its seeds in its own order, so its replay leaves the generators alone."""
        self.settle()
        self._building = True
        if self.seeding.vary_all:
            self.kept.clear()
        if self.seed != self.seeding.secret:
            reseed(self.seed, [name for name in GENERATORS if name not in self.kept])

    def begin_training(self) -> None:
        restore(self.seeding.before_train)

    def value_for(self, generator: str | None, asked: Any) -> Any:
        """The seed to set, where the code asks for that one."""
        secret = self.seeding.secret
        number = int(asked) if isinstance(asked, int | np.integer | float | torch.Tensor) else None
        self.kept.pop(str(generator), None)
        if (offset := _offset(number, secret)) is not None:
            return (self.seed + offset) % 2**32 if self._building and self.seed != secret else asked
        if asked is None or _is_clock(number):
            self.varying.add(derive_seed(self.seed))
            return derive_seed(self.seed)
        if self._building and self.seeding.vary_all:
            return derive_seed(self.seed, asked)
        if generator:
            self.kept[generator] = KeptSeed(number or 0, _place())
        return asked


_RUNS: list[SeededRun] = []
_OBSERVERS: list[list[SeededRun]] = []


@contextmanager
def observed_runs() -> Iterator[list[SeededRun]]:
    """The runs that begin inside this."""
    _OBSERVERS.append([])
    try:
        yield _OBSERVERS[-1]
    finally:
        _OBSERVERS.pop()


@contextmanager
def seeded_run(seed: int, seeding: Seeding) -> Iterator[SeededRun]:
    """Import the code inside this, and then call `begin_build`. The generators are restored afterwards."""
    with generators_at(seed), ExitStack() as stack:
        if not _RUNS:
            steered = {id(getattr(module, name)): _steered(module, name) for module, name in SEEDERS}
            # `from torch import manual_seed` has bound the function in the owner's own module.
            bound = [
                (module, name)
                for key, module in list(sys.modules.items())
                if key == "__main__" or file_of(module)
                for name, value in vars(module).items()
                if id(value) in steered
            ]
            for module, name in (*SEEDERS, *bound):
                stack.enter_context(replaced(module, name, steered[id(getattr(module, name))]))
        _RUNS.append(SeededRun(seed, seeding))
        stack.callback(_RUNS.pop)
        for runs in _OBSERVERS:
            runs.append(_RUNS[-1])
        yield _RUNS[-1]


def generators_for_import() -> AbstractContextManager[None]:
    """Outside a run, an import draws the same each time, and a seed that it sets goes no further."""
    return nullcontext() if _RUNS else generators_at(0)


def _steered(module: Any, name: str) -> Callable[..., Any]:
    setter = getattr(module, name)
    generator = {"torch": TORCH, "torch.random": TORCH, "numpy.random": NUMPY, "random": PYTHON}.get(
        module.__name__
    )

    # A module that is imported during one run may keep this for the next, so it looks the run up.
    def set_seed(*positional: Any, **named: Any) -> Any:
        if not _RUNS:
            return setter(*positional, **named)
        return setter(_RUNS[-1].value_for(generator, next(iter((*positional, *named.values())), None)))

    return set_seed


def _offset(number: int | None, secret: int | None) -> int | None:
    """How far a seed lies from the secret, if it follows from it, as `seed + fold` does."""
    if number is None or secret is None:
        return None
    reach = FOLLOWING if secret >= LEAST_HIDDEN else 0
    return next((number - own for own in (secret, secret % 2**32) if 0 <= number - own <= reach), None)


def _is_clock(number: int | None) -> bool:
    """A seed from the clock is as good as none. Kept, it would be shared by runs that start together."""
    now = time.time()
    return number is not None and any(abs(number / 1000**power - now) < HOUR for power in range(4))


def _place() -> str:
    for frame, line in traceback.walk_stack(None):
        if file := source_of(frame.f_globals):
            return f"{file.name}, line {line}"
    return "the recipe"
