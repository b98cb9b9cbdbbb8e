"""A script that has been watched, as the two halves of a recipe."""

import functools
import inspect
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest, field_values
from gnnguard_audit.models.module import weights_of
from gnnguard_audit.models.pytorch.copies import copy_of
from gnnguard_audit.pool.job import Result
from gnnguard_audit.recipes.observer import global_graphs
from gnnguard_audit.recipes.owner_run import OwnerRun, StopRun, Watch
from gnnguard_audit.recipes.script.checkpoints import saved_weights, unsaved
from gnnguard_audit.recipes.script.handover import Handover
from gnnguard_audit.recipes.script.loaders import loaders_seen
from gnnguard_audit.recipes.script.monitoring import monitored
from gnnguard_audit.recipes.script.running import started
from gnnguard_audit.usercode.base import Code
from gnnguard_audit.usercode.generators import generators_at
from gnnguard_audit.usercode.reads import Reads, are_current, collecting, note
from gnnguard_audit.usercode.script import ScriptCode
from gnnguard_audit.usercode.seeding import Seeding

NEVER_TRAINED = "in one run it never trained the model that it trained when it was watched"


@dataclass(frozen=True, kw_only=True)
class Hints:
    """What the spec says, for where a run leaves it open."""

    target: str  # its file
    model: str | None = None  # a variable
    graph: str | None = None  # a variable
    saves: str | None = None
    resumes: tuple[str, ...] = ()  # other checkpoints that it reads if they are there, and then writes

    @property
    def hidden(self) -> tuple[str, ...]:
        return self.target, *self.resumes


@dataclass(frozen=True, kw_only=True)
class ScriptLayout:
    """What watching a script has shown."""

    hints: Hints
    model: str  # the kind of module that is audited
    saves: str | None  # a pattern for its file. None if it is read when the script ends
    handover: Handover
    shares_split: bool = False  # twins would draw another split than the target's, so they are given that
    obstacle: str = ""  # why there is no handover


@dataclass(frozen=True)
class Script(ScriptCode):
    """In the place of `train`."""

    layout: ScriptLayout = field(compare=False)

    @classmethod
    def of(cls, code: ScriptCode, layout: ScriptLayout) -> Self:
        return cls(**dict(field_values(code)), layout=layout)


@dataclass(frozen=True)
class ScriptRun(OwnerRun):
    train: Script

    @cached_property
    def digest(self) -> str:
        return digest(
            type(self).__name__,
            field_values(self),
            self.train.layout,
            self.train.arguments,
            self.train.secret,
        )

    def train_on(self, dataset: Dataset, device: torch.device, watch: Watch | None) -> Result:
        torch.zeros(1, device=device)  # a GPU's driver has to start outside the confinement
        source = dataset.source if self.edit or self.train.layout.shares_split else None
        return self.train.confined(functools.partial(self._script, source, device, watch), view=True)

    def _script(self, source: Any, device: torch.device, watch: Watch | None) -> Result:
        script, layout, began = self.train, self.train.layout, time.time_ns()
        models: dict[Optimizer, nn.Module | None] = {}
        steps, last = 0, None

        def count(optimizer: Optimizer, *_: Any) -> None:
            nonlocal steps, last
            if optimizer not in models:
                models[optimizer] = ready.trained_by(optimizer, layout.model)
            if (model := models[optimizer]) is not None:
                last = model
                if watch:
                    watch(model, optimizer, steps)
                steps += 1

        with (
            started(script, layout.hints.hidden, device, self.seed, self.seeding) as ready,
            handing_over(layout.handover, source),
            register_optimizer_step_pre_hook(count),
        ):
            ready.run()
            if last is None:
                raise AuditError(script, NEVER_TRAINED, "Give it `args` that fix which model it trains.")
            state = last.state_dict(keep_vars=True)
            if layout.saves is None:
                return Result(weights_of(last), steps)
            # With its last weights instead, a twin would be made in another way than the target.
            if (saved := next(saved_weights(script.folder, began, state, layout.saves), None)) is None:
                raise unsaved(script, layout.saves)
            return Result(saved.weights, steps)


@contextmanager
def handing_over(handover: Handover, source: Any) -> Iterator[None]:
    with ExitStack() as stack:
        if source is None:
            stack.enter_context(loaders_seen(lambda *_: None))
        else:
            stack.enter_context(loaders_seen(functools.partial(handover.change_loader, source)))
            if handover.variables:
                stack.enter_context(monitored(functools.partial(handover.change_variables, source)))
        yield


@dataclass(frozen=True)
class _Made:
    module: nn.Module
    names: dict[str, Any]  # the script's globals
    reads: Reads


_MADE: dict[tuple[str, Path, int | None], _Made] = {}
MOST_MADE = 4  # each holds a script's data


@dataclass(frozen=True)
class ScriptModel(Code):
    """In the place of `build`: the script, up to the first step that trains its model."""

    script: Script = field(compare=False)

    @staticmethod
    def of(script: Script) -> ScriptModel:
        return ScriptModel(
            digest(script, script.layout.model), script.label, script.files, script.folder, script
        )

    def moved(self, place: Callable[[Path], Path]) -> ScriptModel:
        script = self.script.moved(place)
        return replace(self, files=script.files, folder=script.folder, script=script)

    def anew(self) -> nullcontext[None]:
        return nullcontext()

    def active(self) -> nullcontext[Callable[[], nn.Module]]:
        return nullcontext(lambda: self._new(int(torch.randint(2**32, ()))).module)

    def __call__(self, *_: Any) -> nn.Module:
        with self.active() as new:
            return new()

    def any_result(self) -> nn.Module:
        return copy_of(self._kept.module)

    def defined(self, name: str) -> Any:
        """A class of the script's, for a model that was saved whole."""
        return self._kept.names[name]

    @property
    def _kept(self) -> _Made:
        key = digest(self, self.script.arguments), self.folder, self.script.secret
        if key not in _MADE or not are_current(_MADE[key].reads, self.folder):
            with generators_at(0):
                _MADE[key] = self._new(0)
            for old in list(_MADE)[:-MOST_MADE]:
                del _MADE[old]
        note(_MADE[key].reads)
        return _MADE[key]

    def _new(self, seed: int) -> _Made:
        script, found, first = self.script, list[nn.Module](), dict[nn.Parameter, torch.Tensor]()

        def work() -> dict[str, Any]:
            def before(optimizer: Optimizer, *_: Any) -> None:
                weights = (p for group in optimizer.param_groups for p in group["params"])
                first.update({p: p.detach().clone() for p in weights if not nn.parameter.is_lazy(p)})

            def after(optimizer: Optimizer, *_: Any) -> None:
                if (module := ready.trained_by(optimizer, script.layout.model)) is not None:
                    found.append(module)
                    raise StopRun

            with (
                started(script, script.layout.hints.hidden, torch.device("cpu"), seed, seeding) as ready,
                handing_over(script.layout.handover, None),
                register_optimizer_step_pre_hook(before),
                register_optimizer_step_post_hook(after),
            ):
                with suppress(StopRun):
                    ready.run()
                return vars(sys.modules["__main__"])

        seeding = Seeding(secret=script.secret)
        with collecting({}) as reads:
            names = script.confined(work, view=True)
        if not found:
            raise AuditError(script, NEVER_TRAINED, "Give it `args` that fix which model it trains.")
        for parameter, value in first.items():
            parameter.data, parameter.grad = value, None
        return _Made(_taking_its_graph(copy_of(found[0])), names, reads)


def _taking_its_graph(module: nn.Module) -> nn.Module:
    """A `forward` that reads a global graph, as many of PyG's examples do, is made to take one."""
    own = type(module).forward
    if not inspect.isfunction(own) or not (names := global_graphs(own.__code__, own.__globals__)):
        return module

    def forward(self: nn.Module, data: Any) -> Any:
        before = {name: own.__globals__[name] for name in names}
        own.__globals__.update(dict.fromkeys(names, data))
        try:
            return own(self)
        finally:
            own.__globals__.update(before)

    module.__class__ = type(type(module).__name__, (type(module),), {"forward": forward})
    return module
