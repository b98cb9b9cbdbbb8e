"""One kind of output for all the models that the owner's `build` makes."""

from dataclasses import dataclass, replace
from typing import get_args

import torch
from torch import Tensor

from gnnguard_audit.case.case import Target
from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.hashing import derive_seed
from gnnguard_audit.core.heads import Head
from gnnguard_audit.core.outputs import Output
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.pool.job import Job, JobContext, Result
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.usercode.base import Code

OUTPUTS: tuple[Output, ...] = get_args(Output)
ROUNDING = 0.01


def with_own_output(pool: Pool, target: Target) -> Dataset:
    """The pool's data set, with the kind that the spec declares or else that a spare run gives.

    Worked out for each model apart, it could differ between the target and its twins.
    """
    dataset = pool.dataset
    if target.existing is None or not isinstance(target.existing.blueprint, Code):
        return dataset
    if target.output not in (None, "embeddings"):
        return replace(dataset, own_output=target.output)
    if target.recipe is None:
        return replace(dataset, own_output=_kind(target.model.ask(dataset.sample), dataset.head))
    (found,) = pool.results([SpareOutput(target.recipe)], "The kind of output")
    return replace(dataset, own_output=OUTPUTS[int(found["kind"])])


@dataclass(frozen=True)
class SpareOutput(Job):
    recipe: Recipe

    def run(self, context: JobContext) -> Result:
        spare, dataset = self.recipe.job(derive_seed("output")).run(context), context.dataset
        raw = (
            Checkpoint(self.recipe.blueprint, spare.tensors).load(dataset, context.device).ask(dataset.sample)
        )
        return Result({"kind": torch.tensor(OUTPUTS.index(_kind(raw, dataset.head)))}, spare.epochs)


def _kind(raw: Tensor, head: Head) -> Output:
    """A suspect may add noise to its probabilities. The owner's model does not, so they have to be exact."""
    kind = head.output_of(raw)
    in_range = raw.min() >= 0 and raw.max() <= 1
    summing = raw.shape[1] == 1 or not head.exclusive or (raw.sum(1) - 1).abs().max() < ROUNDING
    return "logits" if kind == "probs" and not (in_range and summing) else kind
