"""The owner's own training loop, watched or steered from outside through torch's optimizer hook."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.sampling import within_reach
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.models.module import weights_of
from gnnguard_audit.pool.job import JobContext, ModelJob, Result
from gnnguard_audit.privacy.design import Choice
from gnnguard_audit.recipes.owner_run import OwnerRun, trains

DECAY_FACTOR, LEAST_DECAY = 10, 5e-3
# Each about a fifth later than the last, so that a long run keeps few copies of its weights.
STOPS = frozenset(round(1.2**power) for power in range(80))


def stronger(decay: float) -> float:
    return max(DECAY_FACTOR * decay, LEAST_DECAY)


def snapshots(run: OwnerRun, context: JobContext, steps: Container[int]) -> tuple[dict[int, Tensors], Result]:
    """The weights after each of these numbers of steps, and the finished run."""
    stages = {}

    def watch(module: nn.Module, optimizer: Optimizer, step: int) -> None:
        if step in steps and trains(optimizer, module):  # `train` may make a model of its own instead
            stages[step] = weights_of(module)

    return stages, run.run(context, watch)


@dataclass(frozen=True)
class Steered(ModelJob):
    original: OwnerRun

    def unsteerable(self, cause: str) -> AuditError:
        return AuditError(self.original.train, cause, "Make the change in `train`, and audit again.")


@dataclass(frozen=True)
class StoppedEarly(Steered):
    """Keeps the stage with the lowest validation loss."""

    def run(self, context: JobContext) -> Result:
        stages, finished = snapshots(self.original, context, STOPS)
        if not stages:
            raise self.unsteerable(
                "it cannot take this change: no torch optimizer trains the model it is given"
            )
        choice = self.original.edit
        assert isinstance(choice, Choice)
        dataset, cohort = choice(context.dataset), choice.design.cohort(context.dataset)
        assert dataset.val is not None
        val = dataset.level.scorable(dataset.val, dataset.graph)
        graph = choice.design.inputs.on(dataset.graph, edges=cohort.membership.on_nodes)
        query, targets = within_reach(graph.asking(val.items)), dataset.head.targets(val.y)

        @torch.no_grad()
        def loss(weights: Tensors) -> float:
            logits = Checkpoint(self.blueprint, weights).load(dataset, context.device).logits(query).cpu()
            return float(dataset.head.loss(logits, targets).mean())

        return Result(min([*stages.values(), finished.tensors], key=loss), finished.epochs)


@dataclass(frozen=True)
class Decayed(Steered):
    """Raises the weight decay of each of the loop's optimizers."""

    def run(self, context: JobContext) -> Result:
        raised: list[dict[str, Any]] = []

        def watch(module: nn.Module, optimizer: Optimizer, step: int) -> None:
            for group in optimizer.param_groups:
                if "weight_decay" in group and not group.get("raised by the audit"):
                    group.update(
                        {"weight_decay": stronger(group["weight_decay"]), "raised by the audit": True}
                    )
                    raised.append(group)

        finished = self.original.run(context, watch)
        if not raised:
            raise self.unsteerable("it cannot take this change: it has no torch optimizer with weight decay")
        return finished
