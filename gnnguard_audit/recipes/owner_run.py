"""A run of the owner's own `build` and `train`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.core.quiet import quiet
from gnnguard_audit.models.blueprint import build, running
from gnnguard_audit.models.module import weights_of
from gnnguard_audit.pool.job import Edit, JobContext, ModelJob, Result
from gnnguard_audit.recipes.lone_batch import without_lone_batch
from gnnguard_audit.usercode.base import Code
from gnnguard_audit.usercode.network import trackers_off
from gnnguard_audit.usercode.seeding import VARY_ALL, Seeding

# Called before each optimizer step, with the module that `train` was given and the steps taken so far.
Watch = Callable[[nn.Module, Optimizer, int], None]


class StopRun(BaseException):
    """A `Watch` raises it to end the owner's loop, past any `except Exception` there."""


@dataclass(frozen=True)
class OwnerRun(ModelJob):
    """Its epochs are counted as optimizer steps, which is all that can be seen of them."""

    train: Code
    seed: int
    edit: Edit | None = None
    seeding: Seeding = VARY_ALL

    def run(self, context: JobContext, watch: Watch | None = None) -> Result:
        train_on = partial(self.train_on, device=context.device, watch=watch)
        if self.edit is None:
            return train_on(context.dataset)
        return without_lone_batch(train_on, self.edit(context.dataset), self.seed)

    def train_on(self, dataset: Dataset, device: torch.device, watch: Watch | None) -> Result:
        # The data is moved first, so that a GPU's driver starts outside the confinement.
        work = partial(self._run, dataset, dataset.source_on(device), device, watch)
        return self.train.confined(work, view=True)

    def _run(self, dataset: Dataset, source: Any, device: torch.device, watch: Watch | None) -> Result:
        steps, elsewhere = 0, True

        def count(optimizer: Optimizer, *_: Any) -> None:
            nonlocal steps, elsewhere
            elsewhere = elsewhere and not trains(optimizer, module)
            if watch:
                watch(module, optimizer, steps)
            steps += 1

        with (
            quiet(),
            trackers_off(self.train.files),
            running([self.blueprint, self.train], self.seed, self.seeding) as run,
            self.train.active() as train,
            register_optimizer_step_pre_hook(count),
        ):
            module = build(self.blueprint, dataset).to(device)
            start = digest(module.state_dict(keep_vars=True))
            run.begin_training()
            trained = _trained(train(module, source), module)
        state = trained.state_dict(keep_vars=True)
        if any(map(nn.parameter.is_lazy, state.values())) or (steps and elsewhere and digest(state) == start):
            cause = "it left the model untrained"
            raise AuditError(
                self.train, cause, "`train` must train the model that it is given, or return one."
            )
        return Result(weights_of(trained), steps)


def trains(optimizer: Optimizer, module: nn.Module) -> bool:
    own = set(module.parameters())
    return any(parameter in own for group in optimizer.param_groups for parameter in group["params"])


def _trained(returned: Any, module: nn.Module) -> nn.Module:
    """`train` works in place or returns a model or a state dict, perhaps beside its metrics."""
    names = module.state_dict(keep_vars=True).keys()
    parts = list(returned) if isinstance(returned, tuple | list) else [returned]
    for value in [*parts, *(v for part in parts if isinstance(part, Mapping) for v in part.values())]:
        if isinstance(value, nn.Module):
            # It may be wrapped, as by `torch.compile`, or be something else, such as the loss.
            for inner in value.modules():
                if inner.state_dict(keep_vars=True).keys() == names:
                    return inner
        elif isinstance(value, Mapping) and value and value.keys() == names:
            module.load_state_dict({name: torch.as_tensor(tensor) for name, tensor in value.items()})
            break
    return module
