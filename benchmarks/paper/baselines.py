"""DeepFool, IPGuard and watermarking, carried over to graphs as the paper's sections 4.1.3 and A.4.2 do.

Each judges a suspect by the share of items on which its label is the expected one.
"""

import time
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from benchmarks.paper.rows import Row
from benchmarks.paper.trial import Half, Trial, jobs_of
from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.heads import Similarity
from gnnguard_audit.ownership.fingerprint.graphs import Fingerprint, first_fingerprint
from gnnguard_audit.ownership.fingerprint.joint import FingerprintOptimizer
from gnnguard_audit.ownership.plan import PRESETS
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.settings.recipe import Training
from gnnguard_audit.surrogates.fit import Fit
from gnnguard_audit.surrogates.thefts import PAPER_THEFTS

SCHEDULE = replace(PRESETS["paper"].schedule, stride=0.05, steps=150)
OVERSHOOT, IPGUARD_MARGIN = 0.02, 1.0


def _classes(logits: Tensor, dataset: Dataset) -> Tensor:
    """A link or a score becomes two classes, parted at even odds or at the median score."""
    if logits.shape[-1] > 1:
        return logits
    boundary = float(dataset.train.y.median()) if isinstance(dataset.head, Similarity) else 0.0
    return F.pad(logits - boundary, (1, 0))


def _deepfool(logits: Tensor, first: Tensor, last: Tensor) -> Tensor:
    """Just across the nearest boundary (Wang and Chang, 2021)."""
    own = logits.gather(1, first)[:, 0]
    return (own - logits.scatter(1, first, -torch.inf).amax(1) + OVERSHOOT).relu()


def _ipguard(logits: Tensor, first: Tensor, last: Tensor) -> Tensor:
    """A margin across the boundary to the least likely class (Cao, Jia and Gong, 2021)."""
    own, aimed = logits.gather(1, first)[:, 0], logits.gather(1, last)[:, 0]
    rest = logits.scatter(1, first, -1e9).scatter(1, last, -1e9).amax(1)
    return (own - aimed + IPGUARD_MARGIN).relu() + (rest - own).relu()


LOSSES = {"DeepFool": _deepfool, "IPGuard": _ipguard}


def _random(dataset: Dataset, seed: int) -> Fingerprint:
    return first_fingerprint(dataset, SCHEDULE.shape, generator("baseline", seed))


def boundary_fingerprint(trial: Trial, method: str) -> dict[str, Any]:
    dataset, device, began = trial.train.dataset, trial.train.device, time.perf_counter()
    target = trial.train.ensemble(torch.arange(len(trial.train.works)) == 0)
    fingerprint = _random(dataset, trial.seed).to(device)
    optimizer = FingerprintOptimizer(fingerprint, dataset, SCHEDULE)
    start = _classes(target(fingerprint)[0], dataset).detach()
    first, last = start.argmax(1, keepdim=True), start.argmin(1, keepdim=True)
    for _ in range(SCHEDULE.steps):
        variable = optimizer.variable(fingerprint)
        (-LOSSES[method](_classes(target(variable)[0], dataset), first, last).sum()).backward()
        fingerprint = optimizer.moved(variable)
    expected = _classes(target(fingerprint)[0], dataset).argmax(1).cpu()
    seconds = time.perf_counter() - began
    matches = _classes(trial.test.answers(fingerprint), dataset).argmax(2) == expected
    return trial.test.separation(matches.float().mean(1)) | {"seconds": seconds}


@dataclass(frozen=True)
class Watermarked:
    """The training graphs, and random ones with random labels."""

    seed: int

    def marks(self, dataset: Dataset) -> tuple[Fingerprint, Tensor]:
        graphs = _random(dataset, self.seed)
        return graphs, torch.randint(
            dataset.head.width, (len(graphs.items),), generator=generator("marks", self.seed)
        )

    def __call__(self, dataset: Dataset) -> Dataset:
        graphs, labels = self.marks(dataset)
        pieces = zip(graphs.x.split(graphs.adjacency.shape[1]), graphs.adjacency, labels, strict=True)
        marks = [Data(x, adjacency.nonzero().T, y=label[None]) for x, adjacency, label in pieces]
        return dataset.task.prepare({**dataset.source, "train": [*dataset.source["train"], *marks]})


def watermark(row: Row, pool: Pool) -> dict[str, Any]:
    dataset, edit = pool.dataset, Watermarked(row.seed)
    marked = Fit(row.target.blueprint, Training(epochs=200), row.seed, edit, start=row.target)
    pirates = row.surrogates.pirates(marked, PAPER_THEFTS, 40, "watermarked")
    test = Half(pool, jobs_of(pirates), jobs_of(row.independents("test")))
    graphs, labels = edit.marks(dataset)
    both = Half(pool, [marked], [row.target])
    held_out = dataset.graph.asking(dataset.held_out.items)
    after, before = (
        dataset.head.score(model.load(dataset).ask(held_out), dataset.held_out.y) for model in both.models
    )
    return test.separation((test.answers(graphs).argmax(2) == labels).float().mean(1)) | {
        "before": before,
        "after": after,
        "marks learned": dataset.head.score(both.answers(graphs)[0], labels),
    }
