"""The weight test's p-values on honest pairs, and how often the search misses a guessable seed."""

import time
from dataclasses import replace
from functools import cache, partial
from itertools import combinations, product
from typing import Any

import torch
from torch import nn

from benchmarks.datasets import NODE
from benchmarks.harness import parser, run_parts, runtime, share, table
from benchmarks.weights.models import DESIGNS, HIDDEN, trained
from gnnguard_audit.case.case import Case
from gnnguard_audit.case.loading import target_from_memory
from gnnguard_audit.core.hashing import derive_seed, seeded
from gnnguard_audit.data.generated import node_graph
from gnnguard_audit.models.module import weights_of
from gnnguard_audit.ownership.weights.comparison import WeightComparison
from gnnguard_audit.ownership.weights.order import p_value
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.tasks import get_task

RUNS, FEATURES, CLASSES = 60, 100, 5
LEVELS = (0.5, 0.1, 0.01, 1e-3, 1e-4)
TRAININGS = {"100 epochs": (100, 0.0), "200, decay 5e-4": (200, 5e-4), "500, decay 5e-3": (500, 5e-3)}
# The seed, and the draws before the model is built. The audit also trains from the first two.
STARTS = ((0, 0), (2024, 0), (1234, 500), (1618, 0))


@cache
def pool() -> Pool:
    return Pool(get_task(NODE).prepare(node_graph(300, features=FEATURES)), runtime("cpu"))


def run(
    design: str, layers: int, seed: int, draws: int = 0, training: tuple[int, float] = (60, 5e-4)
) -> nn.Module:
    with seeded(seed):
        torch.rand(draws)
        return trained(DESIGNS[design](FEATURES, HIDDEN, layers, CLASSES), pool().dataset.source, *training)


def comparison(model: nn.Module, build: Any) -> WeightComparison:
    dataset = pool().dataset
    target = target_from_memory(model, dataset, runtime("cpu"), build=build, from_scratch=True)
    return WeightComparison(Case(dataset, target, pool()), replayed=False)


def honest_pairs(design: str, seed: int) -> dict[str, Any]:
    models = [run(design, 3, derive_seed(seed, design, number)) for number in range(RUNS)]
    weights, build = list(map(weights_of, models)), partial(DESIGNS[design], FEATURES, HIDDEN, 3, CLASSES)
    targets, began = [comparison(model, build) for model in models[:-1]], time.perf_counter()
    targets[0].tables(weights[1])
    seconds, pairs = time.perf_counter() - began, list(combinations(range(RUNS), 2))
    return {
        "units": len(targets[0].fresh),
        "seconds": seconds,
        "p": [p_value(targets[one].tables(weights[other])) for one, other in pairs],
        "matched": [targets[one].matches(weights[other]) for one, other in pairs],
    }


def searches(design: str, seed: int) -> list[dict[str, Any]]:
    rows = []
    for (name, training), (start, draws) in product(TRAININGS.items(), STARTS):
        layers = 2 + derive_seed(seed, design, name, start) % 2
        model = run(design, layers, start, draws, training)
        built = comparison(model, partial(DESIGNS[design], FEATURES, HIDDEN, layers, CLASSES))
        missed = {"built": not finds(built, start), "alone": not finds(comparison(model, None), start)}
        rows.append({"training": name, "worn": built.start == "worn", **missed})
    return rows


def finds(target: WeightComparison, seed: int) -> bool:
    """The audit's own search, of which only the part for this seed is run."""
    jobs = [
        replace(job, seeds=(seed,)) for job in target.reruns.searches(target.weights) if seed in job.seeds
    ]
    return bool(target.strength(jobs, [job for job in target.reruns.begun if job.seed == seed]) >= 1)


def honest_line(design: str, result: dict[str, Any]) -> list[Any]:
    counts = [sum(p <= level for p in result["p"]) for level in LEVELS]
    return [design, result["units"], result["seconds"], len(result["p"]), *counts, sum(result["matched"])]


def missed_line(training: str, rows: list[dict[str, Any]]) -> list[str]:
    own = [row for row in rows if row["training"] == training]
    passed = share((row["built"] or row["alone"]) and not row["worn"] for row in own)
    return [training, *(share(row[key] for row in own) for key in ("built", "alone", "worn")), passed]


def main() -> None:
    flags = parser(__doc__, seed=1).parse_args()
    kinds = {"honest": honest_pairs, "seeds": searches}
    parts = {
        f"weights {kind} {d}": partial(work, d, flags.seed) for kind, work in kinds.items() for d in DESIGNS
    }
    results = run_parts(parts, flags)
    honest = [honest_line(d, results[name]) for d in DESIGNS if (name := f"weights honest {d}") in results]
    print(
        table(("Design", "Layers", "Seconds", "Pairs", *(f"p <= {x:g}" for x in LEVELS), "Matched"), honest)
    )
    rows = [row for design in DESIGNS for row in results.get(f"weights seeds {design}", ())]
    header = "Training", "Missed with `build`", "Missed in a file alone", "Worn", "Missed and not worn"
    print(table(header, [missed_line(training, rows) for training in TRAININGS]))


if __name__ == "__main__":
    main()
