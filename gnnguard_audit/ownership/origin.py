"""Where the target's random draw came from: the jobs that replay it, and those that try to guess it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

import torch
from torch import nn
from torch.optim import Optimizer

from gnnguard_audit.case import Case
from gnnguard_audit.hashing import derive_seed, digest
from gnnguard_audit.models.boundary import Tensors
from gnnguard_audit.ownership.guessable import COMMONEST, USUAL, is_guessable, searched_seeds
from gnnguard_audit.ownership.record import FixedSeed
from gnnguard_audit.ownership.seed_search import Search, Template
from gnnguard_audit.pool.fit import Fit
from gnnguard_audit.pool.job import Bench, Job, ModelJob, Result
from gnnguard_audit.pool.owner import OwnerRun
from gnnguard_audit.pool.recipe import Recipe, weight_distance
from gnnguard_audit.usercode.base import Code
from gnnguard_audit.usercode.generators import TORCH
from gnnguard_audit.usercode.seeding import VARY_ALL, KeptSeed, ScriptOrder, Seeding, observed_runs

SEED, PLACE = "kept seed", "kept seed's place"
SEARCH_SPAN, SEEDS_A_JOB = 1 << 13, 1000


class _FirstStep(BaseException):
    """Ends the owner's loop, past any `except Exception` in it."""


@dataclass(frozen=True)
class FirstWeights(Job):
    """The weights that a run begins to train, and the seed of the recipe's own that torch then follows."""

    model: ModelJob

    def run(self, bench: Bench) -> Result:
        found: Tensors = {}

        def stop(_: nn.Module, optimizer: Optimizer, step: int) -> None:
            trained = (tensor for group in optimizer.param_groups for tensor in group["params"])
            found.update({str(place): tensor.detach().cpu() for place, tensor in enumerate(trained)})
            raise _FirstStep

        with observed_runs() as runs, suppress(_FirstStep):
            if isinstance(self.model, OwnerRun):
                found.update(self.model.run(bench, stop).tensors)
            elif isinstance(self.model, Fit):
                found.update(
                    replace(self.model, training=replace(self.model.training, epochs=0)).run(bench).tensors
                )
        if kept := runs[-1].kept.get(TORCH):
            found[SEED], found[PLACE] = (
                torch.tensor(list(str(part).encode()), dtype=torch.uint8) for part in (kept.value, kept.place)
            )
        return Result(found)


class Origin:
    def __init__(self, case: Case, recipe: Recipe) -> None:
        self.case, self.recipe, self.seed = case, recipe, case.target.seed
        self._spare_seed = derive_seed("spare", case.seed)
        plain = Seeding(secret=self.seed)
        self.orders = case.target.orders or (ScriptOrder(plain, plain),)

    @property
    def spare(self) -> ModelJob:
        """A twin that stands in no line-up. It is asked whatever must not depend on the target."""
        return self.twin(self._spare_seed)

    def twin(self, seed: int) -> ModelJob:
        """If the recipe's own seed fixes the first weights, that one varies too. Such twins can clear a
        suspect, and cannot accuse one."""
        return self.recipe.job(seed, seeding=VARY_ALL if self.fixed_seed else self._order.twins)

    @property
    def replay(self) -> ModelJob:
        return self._nearest_replay[1]

    @cached_property
    def fixed_seed(self) -> FixedSeed | None:
        """The seed of the recipe's own that gives all twins one start, if there is one."""
        if not isinstance(self.recipe.blueprint, Code) and not isinstance(self.recipe.train, Code):
            return None
        runs = (self.recipe.job(self._spare_seed + run, seeding=self._order.twins) for run in (0, 1))
        first, second = self.case.pool.results([FirstWeights(run) for run in runs], "Watching the seeds")
        if SEED not in first or digest(first) != digest(second):
            return None
        kept = KeptSeed(int(_text(first[SEED])), _text(first[PLACE]))
        # A long seed may be the owner's secret, which no report holds.
        return FixedSeed(kept.place, kept.value if is_guessable(kept.value) else None)

    def guesses(self) -> list[ModelJob]:
        """The commonest seeds in the secret's place. With no secret, also the run that follows on from any
        seed that `load` sets."""
        jobs = [self.twin(seed) for seed in COMMONEST]
        if self.seed is None and self._order.replay.fixed_by:
            jobs.append(self.recipe.job(0, seeding=self._order.replay))
        return jobs

    def searches(self) -> list[Search]:
        """For guessable seeds, and for any that `load` sets."""
        template, others = self._template, searched_seeds(date.today().year)
        kept = [order.replay.fixed_by.value for order in self.orders if order.replay.fixed_by]
        parts = (tuple(others[start : start + SEEDS_A_JOB]) for start in range(0, len(others), SEEDS_A_JOB))
        return [Search(template, (*USUAL, *kept)), *(Search(template, part, SEARCH_SPAN) for part in parts)]

    def own_search(self) -> Search:
        """For the declared seed."""
        assert self.seed is not None
        return Search(self._template, (self.seed,))

    @property
    def _template(self) -> Template:
        assert self.case.target.given is not None
        return Template(FirstWeights(self.spare), self.spare, self._spare_seed, self.case.target.given)

    @property
    def _order(self) -> ScriptOrder:
        return self.orders[0] if self.seed is None else self._nearest_replay[0]

    @cached_property
    def _nearest_replay(self) -> tuple[ScriptOrder, ModelJob]:
        """Chosen before any suspect is seen."""
        given = self.case.target.given
        assert given is not None
        assert self.seed is not None
        replays = [
            (order, job) for order in self.orders for job in self.recipe.replays(self.seed, order.replay)
        ]
        results = self.case.pool.results([job for _, job in replays], "Replay")
        distances = [weight_distance(weights, given.weights) for weights in results]
        return replays[distances.index(min(distances))]


def _text(letters: torch.Tensor) -> str:
    return bytes(letters.tolist()).decode()
