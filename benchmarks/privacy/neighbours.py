"""What the attack that uses the graph adds, and how often the intervals hold the recipe's mean figure."""

from collections import defaultdict
from dataclasses import astuple, replace

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.utils import remove_self_loops, to_undirected

from benchmarks.privacy.attack import rows_of
from benchmarks.privacy.common import AUTHORS, Row, cold_pool, graph, saved, show, split
from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.privacy import roc, spillover
from gnnguard_audit.privacy.design import VIEWS, Choice, Design
from gnnguard_audit.privacy.membership import attack_scores, rehearse
from gnnguard_audit.privacy.references import Answers, ReferenceRuns
from gnnguard_audit.privacy.target import TargetAnswers
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.recipe import Architecture, Kind

NODES, CLASSES, FEATURES, HOMOPHILY = 1500, 5, 128, 0.5
MODELS = 32
# The data, the architecture, and how many data seeds, pools for each seed and targets for each seed.
SETTINGS: tuple[tuple[str, Kind, int, int, int], ...] = (
    ("degree 30", "gcn", 3, 4, 100),
    ("degree 5", "gcn", 3, 4, 100),
    ("degree 30", "sage", 1, 2, 50),
    ("degree 30", "gat", 1, 2, 50),
    ("Chameleon", "gcn", 1, 3, 50),
    ("Squirrel", "gcn", 1, 2, 50),
    ("Cora", "gcn", 1, 3, 50),
    ("CiteSeer", "gcn", 1, 3, 50),
)


def generated(degree: int, seed: int) -> Data:
    """An edge stays in its class with the chance `HOMOPHILY`. The features are standard normal, around class
    means of length about 1."""
    rng, y = generator("homophilous graph", seed), torch.arange(NODES) % CLASSES
    x = torch.randn(NODES, FEATURES, generator=rng)
    x += torch.randn(CLASSES, FEATURES, generator=rng)[y] / FEATURES**0.5
    first = torch.randint(NODES, (NODES * degree // 2,), generator=rng)
    shift = torch.randint(1, CLASSES, first.shape, generator=rng)
    shift *= torch.rand(first.shape, generator=rng) > HOMOPHILY
    second = torch.randint(NODES // CLASSES, first.shape, generator=rng) * CLASSES
    edges = torch.stack([first, second + (y[first] + shift) % CLASSES])
    return Data(x, to_undirected(remove_self_loops(edges)[0]), y=y)


def _dataset(name: str, seed: int) -> Dataset:
    data = generated(int(name.split()[1]), seed) if name.startswith("degree") else graph(name)
    return split(data, seed, 0.4, 0.2)


def _runs(dataset: Dataset, kind: Kind, seed: int, pools: int, targets: int) -> tuple[list[Answers], Answers]:
    """Each target has a random half of the candidates, drawn apart from the pools and the other targets."""
    recipe, design = Recipe(Architecture(kind=kind, hidden=32), AUTHORS.train), Design(None, seed)
    with cold_pool(dataset) as workers:
        references = ReferenceRuns(workers, recipe, design, VIEWS)
        whole = references.balanced(pools * MODELS)
        choices = [Choice(design, "pool", len(whole) + number) for number in range(targets)]
        victims = references.answers(choices, "Training the targets")
    return [rows_of(whole, first, MODELS) for first in range(0, len(whole), MODELS)], victims


def _figures(pools: list[Answers], victims: Answers) -> dict[str, np.ndarray]:
    """[audits, AUC and rate, value and both ends], for the attack that each pool chooses."""
    found = defaultdict(list)
    for pool in pools:
        rehearsal = rehearse(pool)
        others = {key: rows for key, rows in rehearsal.figures.items() if key[0] != spillover.NAME}
        keys = rehearsal.key, replace(rehearsal, figures=others).key
        for number, member in enumerate(victims.inside):
            own = rows_of(victims, number, 1)
            confidence = {view: values[0] for view, values in own.confidence.items()}
            target = TargetAnswers(confidence, own.correct[0], False, own.outputs)
            scores = attack_scores(target, pool, rehearsal)
            chosen, blind = (roc.measure(*key, scores[key], member) for key in keys)
            attacks = {"chosen": rehearsal.widened(chosen), "narrow": chosen, "blind": blind}
            for name, attack in attacks.items():
                found[name].append([astuple(attack.auc), astuple(attack.tpr_at_1pct_fpr)])
    return {name: np.array(rows) for name, rows in found.items()}


def measure(name: str, kind: Kind, seeds: int, pools: int, targets: int) -> list[Row]:
    graphs = [_figures(*_runs(_dataset(name, seed), kind, seed, pools, targets)) for seed in range(seeds)]
    row: Row = {"Data": name, "Model": kind, "Audits": f"{seeds} x {pools} x {targets}"}
    for place, figure in enumerate(("AUC", "TPR")):
        # Each is [graphs, audits].
        value, low, high = (
            {attack: np.stack([own[attack][:, place, part] for own in graphs]) for attack in graphs[0]}
            for part in range(3)
        )
        mean = value["chosen"].mean(1, keepdims=True)
        row[f"{figure} without the graph"] = f"{value['blind'].mean():.3f}"
        row[figure] = f"{mean.mean():.3f}"
        for attack, title in (("narrow", "from one run"), ("chosen", "with the spread")):
            covered = (low[attack] <= mean) & (mean <= high[attack])
            row[f"{figure} covered {title}"] = (
                f"{covered.mean():.1%} ({(high[attack] - low[attack]).mean():.3f})"
            )
    return [row]


def main() -> None:
    show("Neighbours", (saved("neighbours", measure, *setting) for setting in SETTINGS))
