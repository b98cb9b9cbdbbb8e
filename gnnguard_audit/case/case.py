"""What both audits start from."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.model import Model
from gnnguard_audit.core.outputs import Output
from gnnguard_audit.core.query import Query
from gnnguard_audit.findings.evidence import Registered
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.pool.job import ExistingModel
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.recipes.twins import Twins
from gnnguard_audit.usercode.seeding import ScriptOrder, Seeding


@dataclass(frozen=True, kw_only=True)
class Target:
    model: Model
    digest: str  # of its file, or of its weights in memory
    existing: ExistingModel | None  # its blueprint and weights; None for a target that can only be queried
    recipe: Recipe | None = None
    output: Output | None = None  # as the spec declares it
    seed: int | None = None  # the owner's real seed, for a replay
    # What `load` does to the generators: the first order holds unless another one's replay is nearer.
    orders: tuple[ScriptOrder, ...] = ()
    selected_from: int = 1  # the target is the best of this many runs
    imitated: bool = False  # its blueprint is a copy of the module with new weights, not the owner's `build`
    from_scratch: bool = False  # the owner declares that it began from fresh random weights
    registered: Registered | None = None
    description: str = ""  # what it is, for the report


@dataclass(frozen=True)
class Case:
    dataset: Dataset
    target: Target
    pool: Pool
    seed: int = 0  # the audit's own
    folder: Path = Path()  # what the settings' paths are relative to

    @cached_property
    def twins(self) -> Twins | None:
        target, plain = self.target, Seeding(secret=self.target.seed)
        if target.recipe is None or target.existing is None:
            return None
        orders = target.orders or (ScriptOrder(plain, plain),)
        return Twins(self.pool, target.recipe, target.existing, target.seed, orders, self.seed)

    @cached_property
    def target_output(self) -> Output:
        """A target with weights is read as its twins are."""
        target = self.target
        if target.existing and isinstance(target.model, ModuleModel):
            return target.model.output
        return target.output or self.dataset.head.output_of(target.model.ask(self.dataset.sample))

    @torch.no_grad()
    def target_logits(self, query: Query) -> Tensor:
        try:
            return self.dataset.head.logits(self.target.model.ask(query), self.target_output)
        except ValueError as error:
            remedy = "An audit needs its predictions. Check that it belongs with this data."
            raise AuditError("the target", str(error), remedy) from error
