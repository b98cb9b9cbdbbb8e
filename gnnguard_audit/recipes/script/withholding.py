"""Whether items can be withheld from a script."""

from dataclasses import dataclass

import torch

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.pool.job import Job, JobContext, ModelJob, Result
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.recipes.lone_batch import without_lone_batch
from gnnguard_audit.recipes.script.handover import TrainingData
from gnnguard_audit.recipes.script.recipe import ScriptRun
from gnnguard_audit.recipes.script.sighting import beginning, watched_run
from gnnguard_audit.tasks.pair_forms import read_pairs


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
        run, layout = self.original, self.original.train.layout
        assert run.edit

        def trains_on(dataset: Dataset) -> bool:
            given, prepare = (layout.handover, dataset.source), dataset.task.prepare
            seen = watched_run(run.train, layout.hints, context.device, run.seed, given=given)
            if not isinstance(seen.data, TrainingData) or seen.indices & _own_links(context.dataset):
                return False
            return _trained_on(prepare(seen.data.source)) == _trained_on(prepare(dataset.source))

        try:
            if without_lone_batch(trains_on, run.edit(context.dataset), run.seed):
                return ""
        except AuditError as error:
            return f"on another training set, {error.cause}"
        return "when it was given another training set, it did not train on that"


def _own_links(dataset: Dataset) -> set[str]:
    """The target's pairs. A script that took them out of their graph early would go on using them."""
    if dataset.level.arity != 2 or dataset.level.unit != "node" or dataset.graph.schema.on_edges:
        return set()
    pairs = read_pairs(dataset.source, dataset.graph.schema.asked)["train"].ends
    return {beginning(part) for part in (pairs.T, *pairs)}


def _trained_on(dataset: Dataset) -> str:
    return digest(dataset.train.items, dataset.train.y)
