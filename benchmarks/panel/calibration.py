"""The guarantee, tried on targets that plain PyG trained, against the product's built-in twins."""

import gc
from dataclasses import dataclass, replace
from typing import Any

import torch

from benchmarks.panel.trial import Panel
from benchmarks.paper.rows import recipe_of
from benchmarks.plain import train_node_classifier
from gnnguard_audit.hashing import derive_seed, generator
from gnnguard_audit.models.module import weights_of
from gnnguard_audit.ownership import lineup
from gnnguard_audit.ownership.judge import Judge
from gnnguard_audit.ownership.probes import TASK, TRAINED
from gnnguard_audit.pool.job import Bench, ModelJob, Result
from gnnguard_audit.settings.recipe import Architecture, Training

# How the recipe that really ran differs from the declared one, and how many targets it makes.
TRUTHS: dict[str, tuple[dict[str, float], int]] = {
    "as declared": ({}, 100),
    "10% more epochs": ({"epochs": 1.1}, 20),
    "50% more epochs": ({"epochs": 1.5}, 20),
    "20% more weight decay": ({"decay": 1.2}, 20),
    "twice the weight decay": ({"decay": 2.0}, 20),
    "5% other labels": ({"labels": 0.05}, 20),
    "one other label": ({"labels": 1 / 140}, 20),
}
SUSPECTS, CHUNK = 20, 10


@dataclass(frozen=True)
class PlainRun(ModelJob):
    training: Training
    swapped: float  # the share of the training nodes that are replaced by others
    seed: int

    def run(self, bench: Bench) -> Result:
        assert isinstance(self.blueprint, Architecture)
        data = bench.dataset.source_on("cpu")
        count = round(self.swapped * int(data.train_mask.sum()))
        for nodes in [data.train_mask.nonzero()[:, 0], (~data.train_mask).nonzero()[:, 0]]:
            data.train_mask[nodes[torch.randperm(len(nodes), generator=generator("swap"))[:count]]] ^= True
        model = train_node_classifier(data.to(bench.device), self.blueprint, self.training, self.seed)
        return Result(weights_of(model), self.training.epochs)


def plain_runs(panel: Panel, truth: str) -> list[ModelJob]:
    change, count = TRUTHS[truth]
    recipe = recipe_of(panel.task, panel.model)
    declared: Any = recipe.train
    training = replace(
        declared,
        epochs=round(declared.epochs * change.get("epochs", 1)),
        weight_decay=declared.weight_decay * change.get("decay", 1),
    )
    seeds = [derive_seed("plain", panel.seed, truth, index) for index in range(count)]
    return [PlainRun(recipe.blueprint, training, change.get("labels", 0), seed) for seed in seeds]


def train(panel: Panel, truth: str, start: int) -> int:
    panel.pool.ensure(plain_runs(panel, truth)[start : start + CHUNK])
    return CHUNK


def judge(panel: Panel, truth: str, start: int) -> list[dict[str, Any]]:
    """Each target's line-up, with the next runs of the true recipe as its honest suspects."""
    runs, rows = plain_runs(panel, truth), []
    for index in range(start, start + CHUNK):
        gc.collect()  # a judge's caches refer to it, and Python does not see how much their tensors hold
        references = panel.references(panel.pool.results([runs[index]])[0])
        # Only the line-up is tried, so no fingerprint is learned, and every probe is sent whole.
        references.made = {"target": references.answers([references.plan.victim], inside=True), "sent": {}}
        suspects = [runs[(index + step) % len(runs)] for step in range(1, SUSPECTS)]
        answers = references.answers(suspects, inside=False)
        judge = Judge(references.terms, references)
        oddity = judge.traits(100).oddity()
        ranks = lineup.rank(
            judge.scores({k: answers[k] for k in answers.keys() - {TASK, TRAINED}}, 100)
        ).tolist()
        rows.append(
            {"refused": oddity.outlier, "trait": oddity.trait, "excess": oddity.excess, "ranks": ranks}
        )
    return rows
