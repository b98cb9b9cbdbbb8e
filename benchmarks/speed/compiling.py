"""Numba compiles each loop once for an installation. That is timed here, and kept out of the other parts."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from tempfile import TemporaryDirectory

import numba
import torch

from benchmarks.datasets import load
from benchmarks.speed.timing import Row, apart, compared, timed
from gnnguard_audit.data.domains import Domain
from gnnguard_audit.hashing import generator
from gnnguard_audit.models.blueprint import Weighted
from gnnguard_audit.ownership.ensemble import Ensemble
from gnnguard_audit.ownership.fingerprint import Shape, first_fingerprint
from gnnguard_audit.pool.fit import Fit
from gnnguard_audit.pool.job import Bench
from gnnguard_audit.pool.kinds import GRAPH_KINDS, Maker
from gnnguard_audit.settings.recipe import Training
from gnnguard_audit.tasks.base import Dataset


def warm_up(dataset: Dataset, device: str) -> None:
    """One epoch and one step of a fingerprint for each of the task's usual models."""
    bench, models = Bench(dataset, torch.device(device), {}), []
    for shape, kind, dropout in product(dataset.task.shapes, GRAPH_KINDS, (0.0, 0.5)):
        heads = Maker(dataset.task, 0).architecture(kind).heads
        architecture = replace(shape, kind=kind, heads=heads, dropout=dropout)
        models.append(Weighted(architecture, Fit(architecture, Training(epochs=1), 0).run(bench).tensors))
    start = first_fingerprint(dataset, Domain.of(dataset.graph.x), Shape(graphs=4), generator()).to(device)
    start.x.requires_grad_()
    Ensemble(models, dataset, bench.device)(start).sum().backward()


def _from_nothing(device: str, data: Mapping[str, str]) -> Row:
    datasets = [load(task, name) for task, name in data.items()]
    with TemporaryDirectory() as numba.config.CACHE_DIR:
        first, again = (timed(lambda: [warm_up(dataset, device) for dataset in datasets]) for _ in range(2))
    return {"seconds": first - again}


def first_use(data: Mapping[str, str], seed: int) -> list[Row]:
    return [compared("Compiling the loops of all four tasks", apart(_from_nothing, "cpu", data), note="once")]
