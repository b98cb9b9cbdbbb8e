"""Whether items can be withheld from a script."""

from dataclasses import dataclass

import torch

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.pool.job import Job, JobContext, ModelJob, Result
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.recipes.script.recipe import ScriptRun
from gnnguard_audit.recipes.script.sighting import watched_run
from gnnguard_audit.recipes.script.training_data import TrainingData


def obstacle_to(pool: Pool, run: ModelJob) -> str:
    """Why a run on another training set would not train on just that. Empty if it would."""
    if not isinstance(run, ScriptRun):
        return ""
    layout = run.train.layout
    if not layout.handover:
        why = layout.obstacle or "it keeps its data where the audit cannot replace it"
    else:
        [found] = pool.results([TryWithholding(run)], "Withholding items from the script")
        why = bytes(found["why"].tolist()).decode()
    return why and f"No items can be withheld from {run.train}: {why}."


@dataclass(frozen=True)
class TryWithholding(Job):
    """Watches the run, to see which items its loss then uses."""

    original: ScriptRun

    def run(self, context: JobContext) -> Result:
        return Result({"why": torch.tensor(list(self._why_not(context).encode()), dtype=torch.uint8)})

    def _why_not(self, context: JobContext) -> str:
        run, task = self.original, context.dataset.task
        layout, source = run.train.layout, run.given(context)
        try:
            seen = watched_run(
                run.train, layout.hints, context.device, run.seed, given=(layout.handover, source)
            )
            used = task.prepare(seen.data.source) if isinstance(seen.data, TrainingData) else None
            if used and _trained_on(used) == _trained_on(task.prepare(source)):
                return ""
        except AuditError as error:
            return f"on another training set, {error.cause}"
        return "when it was given another training set, it did not train on that"


def _trained_on(dataset: Dataset) -> str:
    return digest(dataset.train.items, dataset.train.y)
