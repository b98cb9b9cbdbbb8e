"""What both audits start from."""

from dataclasses import dataclass
from pathlib import Path

from gnnguard_audit.models.boundary import Model
from gnnguard_audit.pool.job import Given
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.pool.recipe import Recipe
from gnnguard_audit.settings.recipe import Output
from gnnguard_audit.tasks.base import Dataset
from gnnguard_audit.usercode.seeding import ScriptOrder


@dataclass(frozen=True, kw_only=True)
class Target:
    model: Model
    digest: str  # of its file, or of its weights in memory
    given: Given | None  # its blueprint and weights; None for a target that can only be queried
    recipe: Recipe | None = None
    output: Output | None = None  # as the spec declares it
    seed: int | None = None  # the owner's real seed, for a replay
    # What `load` does to the generators: the first order holds unless another one's replay is nearer.
    orders: tuple[ScriptOrder, ...] = ()
    selected_from: int = 1  # the target is the best of this many runs


@dataclass(frozen=True)
class Case:
    dataset: Dataset
    target: Target
    pool: Pool
    seed: int = 0  # the audit's own
    folder: Path = Path()  # what the settings' paths are relative to
