"""Numba compiles each loop once for an installation. That is timed here, and kept out of the other parts."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from tempfile import TemporaryDirectory

import numba
import torch

from benchmarks.speed.data import load
from benchmarks.speed.timing import Row, apart, compared, timed
from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.ownership.fingerprint.ensemble import Ensemble
from gnnguard_audit.ownership.fingerprint.graphs import first_fingerprint
from gnnguard_audit.ownership.fingerprint.joint import FingerprintOptimizer
from gnnguard_audit.ownership.plan import schedule_for
from gnnguard_audit.pool.job import JobContext
from gnnguard_audit.settings.ownership import OwnershipSettings
from gnnguard_audit.settings.recipe import Training
from gnnguard_audit.surrogates.fit import Fit
from gnnguard_audit.surrogates.thefts import GRAPH_KINDS, JobBuilder
from gnnguard_audit.surrogates.usual import usual_models


def warm_up(dataset: Dataset, device: str) -> None:
    """Each of the task's usual models is trained for an epoch, and asked about the data and a fingerprint."""
    context, models = JobContext(dataset, torch.device(device), {}), []
    for shape, kind in product(usual_models(dataset.task).shapes, (*GRAPH_KINDS, "mlp")):
        design = replace(shape, kind=kind, heads=JobBuilder(dataset.task, 0).architecture(kind).heads)
        models.append(Checkpoint(design, Fit(design, Training(epochs=1), 0).run(context).tensors))
        models[-1].load(dataset, device).ask(dataset.graph)
    schedule = schedule_for(dataset.task, OwnershipSettings())
    start = first_fingerprint(dataset, schedule.shape, generator()).to(device)
    variable = FingerprintOptimizer(start, dataset, schedule).variable(start)
    Ensemble(models, dataset, context.device)(variable).sum().backward()


def _from_nothing(device: str, data: Mapping[str, str]) -> Row:
    datasets = [load(task, name) for task, name in data.items()]
    with TemporaryDirectory() as numba.config.CACHE_DIR:
        first, again = (timed(lambda: [warm_up(dataset, device) for dataset in datasets]) for _ in range(2))
    return {"seconds": first - again}


def first_use(data: Mapping[str, str], seed: int) -> list[Row]:
    return [compared("Compiling the loops of all tasks", apart(_from_nothing, "cpu", data), note="once")]
