"""The reruns of the target's recipe that both audits use: its twins, and its replay from the owner's seed."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import nn
from torch.optim import Optimizer

from gnnguard_audit.core.hashing import derive_seed, digest
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.pool.job import ExistingModel, Job, JobContext, ModelJob, Result
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.recipes.owner_run import OwnerRun, StopRun
from gnnguard_audit.recipes.recipe import Recipe, weight_distance
from gnnguard_audit.surrogates.fit import Fit
from gnnguard_audit.usercode.base import Code
from gnnguard_audit.usercode.generators import TORCH
from gnnguard_audit.usercode.seeding import VARY_ALL, KeptSeed, ScriptOrder, observed_runs

SEED, PLACE = "kept seed", "kept seed's place"


@dataclass(frozen=True, eq=False)
class Twins:
    pool: Pool
    recipe: Recipe
    target: ExistingModel
    secret: int | None  # the owner's seed
    orders: tuple[ScriptOrder, ...]  # the first holds, unless another one's replay is nearer to the target
    seed: int  # the audit's

    def numbered(self, start: int, stop: int) -> list[ModelJob]:
        """Twins `start` to `stop` - 1. Number 0 is the place of the target, or of its replay."""
        return [self.from_seed(derive_seed("twin", self.seed, number)) for number in range(start, stop)]

    def from_seed(self, seed: int) -> ModelJob:
        """If a seed in the code fixes the first weights, it is varied too. The twins can then only clear a
        suspect."""
        return self.recipe.job(seed, seeding=VARY_ALL if self.fixed_seed else self.order.twins)

    @property
    def spare_seed(self) -> int:
        return derive_seed("spare", self.seed)

    @property
    def spare(self) -> ModelJob:
        """A twin that stands in no line-up. It is asked whatever must not depend on the target."""
        return self.from_seed(self.spare_seed)

    @property
    def replay(self) -> ModelJob:
        return self._nearest_replay[1]

    @property
    def replays(self) -> int:
        """How many runs it takes to find the replay."""
        return 0 if self.secret is None else len(self._replays)

    @property
    def remakes_target(self) -> bool:
        """Whether the replay ends much nearer to the target than another run does."""
        return self._replay_within(1 / 2)

    @property
    def remakes_exactly(self) -> bool:
        """So nearly that the replay is sure to stand in the target's place in a line-up."""
        return self._replay_within(1 / 20)

    def _replay_within(self, share: float) -> bool:
        if self.secret is None:
            return False
        replay, spare = self._distances
        return replay <= share * spare

    @cached_property
    def _distances(self) -> list[float]:
        runs = self.pool.results([self.replay, self.spare], "Replay")
        return [weight_distance(weights, self.target.weights) for weights in runs]

    @property
    def order(self) -> ScriptOrder:
        return self.orders[0] if self.secret is None else self._nearest_replay[0]

    @cached_property
    def fixed_seed(self) -> KeptSeed | None:
        """The seed of the recipe's own that gives all twins one start, if there is one."""
        if not isinstance(self.recipe.blueprint, Code) and not isinstance(self.recipe.train, Code):
            return None
        runs = (self.recipe.job(self.spare_seed + run, seeding=self.order.twins) for run in (0, 1))
        first, second = self.pool.results([FirstWeights(run) for run in runs], "Watching the seeds")
        if SEED not in first or digest(first) != digest(second):
            return None
        return KeptSeed(int(_text(first[SEED])), _text(first[PLACE]))

    @property
    def _replays(self) -> list[tuple[ScriptOrder, ModelJob]]:
        assert self.secret is not None
        return [
            (order, job) for order in self.orders for job in self.recipe.replays(self.secret, order.replay)
        ]

    @cached_property
    def _nearest_replay(self) -> tuple[ScriptOrder, ModelJob]:
        """Chosen before any suspect is seen."""
        replays = self._replays
        results = self.pool.results([job for _, job in replays], "Replay")
        distances = [weight_distance(weights, self.target.weights) for weights in results]
        return replays[distances.index(min(distances))]


@dataclass(frozen=True)
class FirstWeights(Job):
    """A run's initial weights, and the seed from the code that is then in force for torch, if any."""

    model: ModelJob

    def run(self, context: JobContext) -> Result:
        found: Tensors = {}

        def stop(_: nn.Module, optimizer: Optimizer, step: int) -> None:
            trained = (tensor for group in optimizer.param_groups for tensor in group["params"])
            found.update({str(place): tensor.detach().cpu() for place, tensor in enumerate(trained)})
            raise StopRun

        with observed_runs() as runs, suppress(StopRun):
            if isinstance(self.model, OwnerRun):
                found.update(self.model.run(context, stop).tensors)
            elif isinstance(self.model, Fit):
                found.update(
                    replace(self.model, training=replace(self.model.training, epochs=0)).run(context).tensors
                )
        if kept := runs[-1].kept.get(TORCH):
            found[SEED], found[PLACE] = (
                torch.tensor(list(str(part).encode()), dtype=torch.uint8) for part in (kept.value, kept.place)
            )
        return Result(found)


def _text(letters: torch.Tensor) -> str:
    return bytes(letters.tolist()).decode()
