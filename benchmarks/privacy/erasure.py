"""The test of erasure on Cora, with targets that plain PyG trained with and without the erased labels."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from benchmarks.datasets import NODE, citation
from benchmarks.privacy import plain
from benchmarks.privacy.common import Row, graph, pool_for, saved, show, split
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.findings.common import Check
from gnnguard_audit.privacy import gates
from gnnguard_audit.privacy.design import WITH_EDGES, Design
from gnnguard_audit.privacy.erasure import trace
from gnnguard_audit.privacy.references import ReferenceRuns
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.tasks import get_task

SEED, ERASED, REQUESTS, MODELS = 5302, 50, 12, 32
TRUSTED = Check("recipe", True, "")
GCN, TRAINING = Architecture(kind="gcn", hidden=16), Training(epochs=100, weight_decay=5e-4)
HONEST, LONGER, REMOVED, KEPT, FIFTH = TARGETS = (
    "Retrained without them",
    "The same, for twice the epochs",
    "Retrained with their nodes cut off",
    "Not retrained",
    "A fifth of them left in",
)


def requested(data: Data, number: int) -> Tensor:
    """Every other request is of as few classes as it can be, and so unlike the other nodes."""
    members = data.train_mask.nonzero()[:, 0]
    members = members[torch.randperm(len(members), generator=generator("request", SEED, number))]
    return members[((data.y[members] + number) % 7 * (number % 2)).argsort(stable=True)[:ERASED]]


def confidence(data: Data, erased: Tensor, target: str, seed: int) -> np.ndarray:
    gone = {KEPT: erased[:0], FIFTH: erased[ERASED // 5 :]}.get(target, erased)
    own = data.edge_subgraph(~torch.isin(data.edge_index, erased).any(0)) if target == REMOVED else data
    training = replace(TRAINING, epochs=2 * TRAINING.epochs) if target == LONGER else TRAINING
    model = plain.fit(GCN, training, own, data.train_mask.index_fill(0, gone, False), seed)
    return plain.confidence(model, data, data.edge_index)


def measure(labels: str, number: int) -> list[Row]:
    dataset = get_task(NODE).prepare(citation("Cora")) if labels == "public" else split(graph("Cora"), SEED)
    erased = requested(dataset.source, number)
    design = Design(None, SEED + number, erased=(erased.numpy().tobytes(),), asks_erased=True)
    references = ReferenceRuns(pool_for(dataset), Recipe(GCN, TRAINING), design, (WITH_EDGES,))
    runs = [references.answers(part, "").confidence[WITH_EDGES] for part in trace.choices(design, MODELS)]
    cohort, rows = references.cohort, []
    masks = [cohort.is_erased.numpy()], (~cohort.is_erased & ~cohort.member).numpy()
    for place, target in enumerate((HONEST, HONEST, *TARGETS)):
        own = confidence(dataset.source, erased, target, SEED + 10 * number + place)[
            cohort.labels.items[:, 0]
        ]
        found = trace.compare(own, *runs, *masks)
        outcome = {True: "passes", None: "is skipped", False: "fails"}[
            gates.erasure(found, TRUSTED, "label").passed
        ]
        rows.append({"target": target, "outcome": outcome})
    return rows


def main() -> None:
    splits = {"140 labels": "public", "1,625 labels": "large"}
    found = {
        name: [row for n in range(REQUESTS) for row in saved("erasure", measure, own, n)]
        for name, own in splits.items()
    }
    rows = [
        {"Target": target}
        | {
            name: " / ".join(
                str(own.count({"target": target, "outcome": each}))
                for each in ("passes", "is skipped", "fails")
            )
            for name, own in found.items()
        }
        for target in TARGETS
    ]
    show("Erasure: passes / is skipped / fails", [rows])
