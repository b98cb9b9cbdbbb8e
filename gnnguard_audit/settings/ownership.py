"""The `[ownership]` table."""

from dataclasses import dataclass, field
from typing import Literal

from gnnguard_audit.core.durations import seconds_in

BUDGET_FORMS = 'Write `budget = 60` for 60 runs of the recipe, or a time such as `budget = "30 min"`.'


@dataclass(frozen=True, kw_only=True)
class OwnershipSettings:
    alpha: float = field(default=0.01, metadata={"ge": 5e-4, "le": 0.25})
    screening: bool = False  # `alpha` bounds the chance of any false accusation among all the suspects
    fingerprint: str | None = None  # a file: loaded if it exists, else built and saved
    queries: int | None = field(default=None, metadata={"ge": 10})  # the most answers to ask of a suspect
    budget: int | str | None = None  # the most runs of the recipe, or a time such as "30 min"
    probe_data: Literal["real", "synthetic"] = "real"  # synthetic: no real node or edge is sent
    preset: Literal["default", "paper"] = "default"
    update: Literal["both", "edges", "attributes"] = "both"  # what the fingerprint learns
    # The preset decides these where they are not set.
    pirates: int | None = field(default=None, metadata={"ge": 8, "le": 10_000})
    independents: int | None = field(default=None, metadata={"ge": 8, "le": 10_000})
    steps: int | None = field(default=None, metadata={"ge": 0, "le": 100_000})

    def __post_init__(self) -> None:
        try:
            amount = seconds_in(self.budget) if isinstance(self.budget, str) else self.budget
        except ValueError:
            amount = 0
        if amount is not None and amount <= 0:
            raise ValueError(f"`budget` is no number of runs and no time. {BUDGET_FORMS}")
