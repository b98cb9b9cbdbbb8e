"""One run of a script from a chosen seed."""

import itertools
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from gnnguard_audit.core.hashing import digest
from gnnguard_audit.recipes.owner_run import trains
from gnnguard_audit.recipes.script.monitoring import own_frames
from gnnguard_audit.recipes.script.variables import variables
from gnnguard_audit.usercode.generators import reseed
from gnnguard_audit.usercode.process import replaced
from gnnguard_audit.usercode.script import ScriptCode
from gnnguard_audit.usercode.seeding import KeptSeed, SeededRun, Seeding, seeded_run
from gnnguard_audit.usercode.sources import source_of

# Scripts make these before they split their data, and they draw no weights.
NO_MODELS = ("torch.nn.modules.loss", "torch.nn.modules.activation", "torchmetrics")


def kind_of(module: nn.Module) -> str:
    """What tells the audited model from a script's other modules, in any run."""
    return digest(list(module.state_dict(keep_vars=True)))


class Started:
    """A script that is ready to be run, and the modules that it has made since."""

    def __init__(self, run: Callable[[], None], seeded: SeededRun) -> None:
        self.run, self.seeded = run, seeded
        self._made: list[weakref.ref[nn.Module]] = []
        self._building = False
        self.kept: dict[str, KeptSeed] = {}  # the script's own seeds that were in force for its first weights

    def making(self, module: nn.Module) -> None:
        """The secret seed varies from the first module on, so that all runs share a split that it drew."""
        self._made.append(weakref.ref(module))
        if (
            not self._building
            and not type(module).__module__.startswith(NO_MODELS)
            and not _in_library_import()
        ):
            self._building = True
            self.seeded.begin_script_build()
            self.kept = dict(self.seeded.kept)

    def trained_by(self, optimizer: Optimizer, kind: str) -> nn.Module | None:
        """A copy of a module is made without `__init__`, so the script's variables are searched too."""
        held = (value for frame in own_frames() for _, value in variables(frame))
        copies = (part for value in held if isinstance(value, nn.Module) for part in value.modules())
        for module in itertools.chain((made() for made in self._made), copies):
            with suppress(AttributeError):  # a module that failed to be built
                if module is not None and trains(optimizer, module) and kind_of(module) == kind:
                    return module
        return None


@contextmanager
def started(
    script: ScriptCode,
    hidden: Iterable[str],
    device: torch.device,
    seed: int,
    seeding: Seeding,
    unseeded: int | None = None,
) -> Iterator[Started]:
    """For a confined run. `unseeded` is where the generators begin, if that is not at the seed."""
    with ExitStack() as stack:
        run = stack.enter_context(script.active())
        # A script that found its own result would resume from it, or not train at all.
        for name in hidden:
            with suppress(FileNotFoundError, NotADirectoryError):
                os.remove(script.folder / name)
        # Compiling a model for each run would take longer than training it.
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        if device.type == "cpu":
            stack.enter_context(replaced(torch.cuda, "is_available", lambda: False))
            stack.enter_context(replaced(torch.cuda, "device_count", lambda: 0))
        ready, init = Started(run, stack.enter_context(seeded_run(seed, seeding))), nn.Module.__init__

        def making(module: nn.Module, *positional: Any, **named: Any) -> None:
            ready.making(module)
            init(module, *positional, **named)

        stack.enter_context(replaced(nn.Module, "__init__", making))
        if unseeded is not None:
            reseed(unseeded)
            ready.seeded.varying.add(unseeded)
        yield ready


def _in_library_import() -> bool:
    """That happens in the first run of a process only."""
    frame = sys._getframe()
    while frame.f_back and not source_of(frame.f_globals):
        if frame.f_code.co_name == "<module>":
            return True
        frame = frame.f_back
    return False
