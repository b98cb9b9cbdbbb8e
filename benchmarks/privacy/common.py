"""Data, targets and saved rows for the privacy benchmarks."""

import copy
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric import datasets
from torch_geometric.data import Data
from torch_geometric.io import read_npz
from torch_geometric.utils import to_undirected

from benchmarks.datasets import NODE, RESULTS, citation, writable
from gnnguard_audit.case.case import Case, Target
from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.hashing import digest, generator
from gnnguard_audit.core.storage import write_atomically
from gnnguard_audit.findings.privacy import PrivacyFinding
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.pool.job import ExistingModel, ModelJob
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.privacy.checks import PrivacyAudit
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.privacy import PrivacySettings
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.tasks import get_task

FOLDER = RESULTS / "privacy"
# The poster's recipe.
AUTHORS = Recipe(Architecture(kind="gcn", hidden=32, layers=3), Training(epochs=100, weight_decay=5e-4))

Row = dict[str, Any]


def graph(name: str) -> Data:
    """Undirected, unless the name ends in "directed"."""
    data = _as_published(name.removesuffix(" directed"))
    if data.is_directed() and not name.endswith(" directed"):
        data.edge_index = to_undirected(data.edge_index)
    return data


def _as_published(name: str) -> Data:
    if name in ("Cora", "CiteSeer"):
        return citation(name)
    if name in ("Cornell", "Texas", "Wisconsin"):
        return datasets.WebKB(writable("WebKB"), name)[0]
    if name in ("Chameleon", "Squirrel"):
        return datasets.WikipediaNetwork(writable("WikipediaNetwork"), name.lower())[0]
    if name in ("Minesweeper", "Tolokers"):
        return datasets.HeterophilousGraphDataset(writable("Heterophilous"), name)[0]
    if name == "Actor":
        return datasets.Actor(writable("Actor"))[0]
    if name.endswith(" filtered"):
        arrays = np.load(f"{writable('WikipediaFiltered')}/{name.lower().replace(' ', '_')}.npz")
        x, edges, y = (torch.tensor(arrays[key]) for key in ("node_features", "edges", "node_labels"))
        return Data(x, to_undirected(edges.T), y=y)
    return read_npz(f"{writable('syn-cora')}/{name}.npz")


def split(data: Data, seed: int, train: float = 0.6, val: float = 0.2) -> Dataset:
    data = copy.copy(data)
    place = torch.randperm(data.num_nodes, generator=generator("privacy split", seed)) / data.num_nodes
    data.train_mask, data.test_mask = place < train, place >= train + val
    data.val_mask = ~data.train_mask & ~data.test_mask
    return get_task(NODE).prepare(data)


def pool_for(dataset: Dataset) -> Pool:
    return Pool(dataset, Runtime(cache=FOLDER / "cache", workers=1))


@contextmanager
def cold_pool(dataset: Dataset) -> Iterator[Pool]:
    """For timings: nothing is cached, and all the work is in this process."""
    with tempfile.TemporaryDirectory() as cache:
        yield Pool(dataset, Runtime(cache=Path(cache), workers=1))


def case_for(pool: Pool, recipe: Recipe, job: ModelJob | None = None) -> Case:
    """The target is one run of the recipe, unless another job is given."""
    job = job or recipe.job(0)
    [weights] = pool.results([job])
    model, existing = (
        Checkpoint(job.blueprint, weights).load(pool.dataset),
        ExistingModel(job.blueprint, weights),
    )
    return Case(
        pool.dataset, Target(model=model, digest=digest(weights), existing=existing, recipe=recipe), pool
    )


def run(audit: PrivacyAudit) -> PrivacyFinding:
    for name in audit.settings.checks():
        audit.check(name)
    return audit.finding()


def audited(case: Case, **settings: Any) -> PrivacyFinding:
    return run(PrivacyAudit(case, PrivacySettings(**settings)))


def saved(name: str, measure: Callable[..., list[Row]], *arguments: Any) -> list[Row]:
    path = FOLDER / f"{'-'.join(map(str, (name, *arguments)))}.json"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(measure(*arguments)).encode())
    return json.loads(path.read_text())


def show(title: str, groups: Iterable[list[Row]]) -> None:
    print(f"\n## {title}\n")
    for number, row in enumerate(row for group in groups for row in group):
        if not number:
            print(f"| {' | '.join(row)} |\n|{' --- |' * len(row)}")
        print(f"| {' | '.join(map(str, row.values()))} |", flush=True)


def spread(values: Iterable[float], digits: int = 3, scale: float = 1) -> str:
    """Mean ± standard deviation."""
    array = scale * np.array(list(values))
    return f"{array.mean():.{digits}f} ± {array.std(ddof=1):.{digits}f}"


def interval(value: float, low: float, high: float, digits: int = 3, scale: float = 1) -> str:
    return "{:.{d}f} ({:.{d}f} to {:.{d}f})".format(value * scale, low * scale, high * scale, d=digits)


def percent(rate: Any) -> str:
    return interval(rate.rate, rate.low, rate.high, 1, 100)


def estimate(figure: Any) -> str:
    return interval(figure.value, figure.low, figure.high) if figure else "n/a"
