"""How the target was made, so that it can be made again."""

from dataclasses import dataclass

from gnnguard_audit.models.blueprint import Blueprint
from gnnguard_audit.pool.fit import Fit
from gnnguard_audit.pool.job import Edit, ModelJob
from gnnguard_audit.pool.owner import OwnerRun
from gnnguard_audit.settings.recipe import Training
from gnnguard_audit.usercode.base import Code
from gnnguard_audit.usercode.seeding import Seeding


@dataclass(frozen=True)
class Recipe:
    """Either half may be built in or the owner's own."""

    blueprint: Blueprint
    train: Training | Code

    def job(self, seed: int, edit: Edit | None = None, seeding: Seeding = "redirect") -> ModelJob:
        """One run. The owner's `train` sees an edit's `source`; the built-in loop, its labels and `graph`."""
        if isinstance(self.train, Training):
            return Fit(self.blueprint, self.train, seed, edit)
        return OwnerRun(self.blueprint, self.train, seed, edit, seeding)
