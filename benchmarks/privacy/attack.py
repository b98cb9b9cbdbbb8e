"""Node membership in the setting of Lassila et al.: inductive training on half, and queries without edges."""

import time

import numpy as np
import torch

from benchmarks.privacy import plain
from benchmarks.privacy.common import Row, cold_pool, graph, saved, show, split, spread
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.privacy import roc
from gnnguard_audit.privacy.attacks import ATTACKS
from gnnguard_audit.privacy.design import WITHOUT_EDGES, Design
from gnnguard_audit.privacy.membership import rehearse
from gnnguard_audit.privacy.references import Answers, ReferenceRuns
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.recipe import Architecture, Training

GCN = Architecture(kind="gcn", hidden=64, dropout=0.5)
TRAINING = {
    "Cora": Training(epochs=200, lr=1e-3, weight_decay=1e-5),
    "CiteSeer": Training(epochs=100, lr=1e-3, weight_decay=1e-4),
}
TARGETS, PUBLISHED_MODELS = 10, 8


def targets(name: str, seed: int) -> tuple[list[tuple[np.ndarray, np.ndarray]], float]:
    """Plain PyG models, each on its own half of the nodes: confidence and members, and a model's time."""
    data, found, began = graph(name), [], time.process_time()
    for number in range(TARGETS):
        member = torch.randperm(data.num_nodes, generator=generator("target", seed, number)) % 2 == 0
        part = data.subgraph(member)
        model = plain.fit(GCN, TRAINING[name], part, torch.ones_like(part.y).bool(), 1000 * seed + number)
        found.append((plain.confidence(model, data, data.edge_index[:, :0]), member.numpy()))
    return found, (time.process_time() - began) / TARGETS


def rows_of(pool: Answers, start: int, count: int) -> Answers:
    rows = slice(start, start + count)
    confidence = {WITHOUT_EDGES: pool.confidence[WITHOUT_EDGES][rows]}
    return Answers(pool.inside[rows], confidence, pool.correct[rows], pool.decoys[rows], pool.parts)


def measure(name: str, seed: int = 0) -> list[Row]:
    victims, plain_seconds = targets(name, seed)
    budget = PUBLISHED_MODELS * plain_seconds
    # The candidates are all the nodes, whichever half a target has, so one pool serves every target.
    with cold_pool(split(graph(name), seed, 0.5001, 0)) as workers:
        references = ReferenceRuns(
            workers, Recipe(GCN, TRAINING[name]), Design("node", seed), (WITHOUT_EDGES,)
        )
        began, seconds = time.process_time(), {}
        while len(seconds) * 8 < TARGETS * PUBLISHED_MODELS or time.process_time() - began < budget:
            pool = references.balanced(8 * (len(seconds) + 1))
            seconds[len(pool)] = time.process_time() - began
    affordable = max(count for count, spent in seconds.items() if spent <= budget)
    rows = []
    for count in (PUBLISHED_MODELS, 32, affordable):
        figures: dict[str, list[tuple[float, float]]] = {}
        for number, (confidence, member) in enumerate(victims):
            own = rows_of(pool, number % (len(pool) // count) * count, count)
            chosen = rehearse(own).key[0]
            for label, attack in (("chosen on the pool", ATTACKS[chosen]), *ATTACKS.items()):
                result = roc.measure(label, WITHOUT_EDGES, attack(confidence, own, WITHOUT_EDGES), member)
                figures.setdefault(label, []).append((result.auc.value, result.tpr_at_1pct_fpr.value))
        rows += [
            {
                "Data": name,
                "Models": count,
                "Attack": label,
                "AUC": spread(auc for auc, _ in values),
                "TPR at 1%": spread(tpr for _, tpr in values),
                "CPU s": f"{seconds[count]:.1f}",
                "Plain PyG's 8, CPU s": f"{budget:.1f}",
            }
            for label, values in figures.items()
            if count == PUBLISHED_MODELS or label not in ATTACKS
        ]
    return rows


def main() -> None:
    show("Membership inference", (saved("attack", measure, name) for name in TRAINING))
