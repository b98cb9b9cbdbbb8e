"""Node membership in the setting of Lassila et al.: inductive training on half, and queries without edges."""

import time
from dataclasses import replace

import numpy as np
import torch

from benchmarks.privacy import plain
from benchmarks.privacy.common import Row, cold_pool, graph, saved, show, split, spread
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.privacy import roc
from gnnguard_audit.privacy.design import WITHOUT_EDGES, Design
from gnnguard_audit.privacy.membership import attack_scores, rehearse
from gnnguard_audit.privacy.references import Answers, ReferenceRuns
from gnnguard_audit.privacy.target import answers_of
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.recipe import Architecture, Training

GCN = Architecture(kind="gcn", hidden=64, dropout=0.5)
TRAINING = {
    "Cora": Training(epochs=200, lr=1e-3, weight_decay=1e-5),
    "CiteSeer": Training(epochs=100, lr=1e-3, weight_decay=1e-4),
}
TARGETS, PUBLISHED_MODELS = 10, 8
CHOSEN = "chosen on the pool"


def targets(name: str, seed: int) -> tuple[list[tuple[torch.Tensor, np.ndarray]], float]:
    """Plain PyG models, each on its own half of the nodes: logits and members, and a model's time."""
    data, found, began = graph(name), [], time.process_time()
    for number in range(TARGETS):
        member = torch.randperm(data.num_nodes, generator=generator("target", seed, number)) % 2 == 0
        part = data.subgraph(member)
        model = plain.fit(GCN, TRAINING[name], part, torch.ones_like(part.y).bool(), 1000 * seed + number)
        found.append((model(data.x, data.edge_index[:, :0]).detach(), member.numpy()))
    return found, (time.process_time() - began) / TARGETS


def rows_of(pool: Answers, start: int, count: int) -> Answers:
    rows = slice(start, start + count)
    return replace(
        pool,
        inside=pool.inside[rows],
        confidence={view: values[rows] for view, values in pool.confidence.items()},
        correct=pool.correct[rows],
        decoys=pool.decoys[rows],
        outputs={view: values[rows] for view, values in pool.outputs.items()},
    )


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
    rows, cohort = [], references.cohort
    for count in (PUBLISHED_MODELS, 32, affordable):
        figures: dict[str, list[tuple[float, float]]] = {}
        for number, (raw, member) in enumerate(victims):
            own = rows_of(pool, number % (len(pool) // count) * count, count)
            target = answers_of(cohort, {WITHOUT_EDGES: cohort.dataset.head.logits(raw, "logits")})
            scores = attack_scores(target, own, rehearsal := rehearse(own))
            for label, key in ((CHOSEN, rehearsal.key), *((key[0], key) for key in scores)):
                result = roc.measure(*key, scores[key], member)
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
            if count == PUBLISHED_MODELS or label in (CHOSEN, "LiRA")
        ]
    return rows


def main() -> None:
    show("Membership inference", (saved("attack", measure, name) for name in TRAINING))
