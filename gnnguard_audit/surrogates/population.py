"""Which reference models an ownership audit trains, and what each is for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import cycle, islice

from gnnguard_audit.core.hashing import derive_seed
from gnnguard_audit.core.task import Task
from gnnguard_audit.pool.job import ModelJob
from gnnguard_audit.surrogates.fit import Fit
from gnnguard_audit.surrogates.thefts import (
    KNOWN_THEFTS,
    PAPER_INDEPENDENTS,
    PAPER_THEFTS,
    WIDE_INDEPENDENTS,
    JobBuilder,
    Theft,
)

SPARE = "the target's recipe"


@dataclass(frozen=True)
class Reference:
    kind: str
    job: ModelJob

    @property
    def teacher(self) -> ModelJob | None:
        """Of a student."""
        return self.job.distillation.teacher if isinstance(self.job, Fit) and self.job.distillation else None

    @property
    def in_paper(self) -> bool:
        return self.kind in (*PAPER_THEFTS, *PAPER_INDEPENDENTS, SPARE)


@dataclass(frozen=True)
class Surrogates:
    """Each `role` is a separate draw: no model of one descends from a model of another."""

    task: Task
    seed: int
    spare: Callable[[int], ModelJob]  # a model made as the target was, from a seed
    per_spare: int = 8  # independents for each spare twin
    in_parts: bool = False  # as a `Fit` has it

    @property
    def first_spare(self) -> int:
        """Its seed."""
        return self._builder("train", SPARE, 0).seed

    def pirates(
        self, target: ModelJob, thefts: Mapping[str, Theft], count: int, role: str
    ) -> list[Reference]:
        kinds = enumerate(islice(cycle(thefts), count))
        return [Reference(kind, thefts[kind](self._builder(role, "pirate", i), target)) for i, kind in kinds]

    def paper_independents(self, count: int, role: str) -> list[Reference]:
        """The paper's mix: every architecture, the target's too, from scratch or from another domain."""
        kinds = enumerate(islice(cycle([SPARE, *PAPER_INDEPENDENTS]), count))
        return [self._honest(kind, role, i) for i, kind in kinds]

    def wide_independents(self, count: int, role: str, skip: int = 0) -> list[Reference]:
        """Spare twins, other honest models, and thefts of the spare twins. None owes the target anything.

        Roles that `skip` different numbers of kinds cover all the kinds between them, however small.
        """
        spares = [self._honest(SPARE, role, i) for i in range(max(1, count // self.per_spare))]
        kinds = islice(cycle(WIDE_INDEPENDENTS), skip, skip + count // 3)
        others = [self._honest(kind, role, i) for i, kind in enumerate(kinds)]
        stolen = []
        for i, kind in enumerate(islice(cycle(KNOWN_THEFTS), skip, skip + count - len(spares) - len(others))):
            teacher = spares[(i + i // len(KNOWN_THEFTS)) % len(spares)].job
            job = KNOWN_THEFTS[kind](self._builder(role, "theft", i), teacher)
            stolen.append(Reference(f"{kind}, of another model", job))
        return [*spares, *others, *stolen]

    def _honest(self, kind: str, role: str, index: int) -> Reference:
        builder = self._builder(role, kind, index)
        return Reference(
            kind, self.spare(builder.seed) if kind == SPARE else WIDE_INDEPENDENTS[kind](builder)
        )

    def _builder(self, *purpose: object) -> JobBuilder:
        return JobBuilder(self.task, derive_seed(self.seed, *purpose), self.in_parts)
