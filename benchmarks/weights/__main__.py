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
STARTS = ((42, 0), (2023, 0), (3407, 500), (2718, 0))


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
        "units": [f"{units.count} in runs of {units.head}" for units in targets[0].fresh],
        "seconds": seconds,
        "p": [p_value(targets[one].tables(weights[other])) for one, other in pairs],
        "matched": [targets[one].matches(weights[other]) for one, other in pairs],
    }


def searches(design: str, seed: int) -> list[dict[str, Any]]:
    rows = []
    for (name, training), (start, draws) in product(TRAININGS.items(), STARTS):
        layers = 2 + derive_seed(seed, design, name, start) % 2
        model, build = (
            run(design, layers, start, draws, training),
            partial(DESIGNS[design], FEATURES, HIDDEN, layers, CLASSES),
        )
        found = {
            "with `build`": finds(comparison(model, build), start),
            "a file alone": finds(comparison(model, None), start),
        }
        rows.append({"training": name, **found})
    return rows


def finds(target: WeightComparison, seed: int) -> bool:
    """The audit's own search, of which only the part for this seed is run."""
    jobs = [
        replace(job, seeds=(seed,)) for job in target.reruns.searches(target.weights) if seed in job.seeds
    ]
    return bool(target.strength(jobs, [job for job in target.reruns.begun if job.seed == seed]) >= 1)


def main() -> None:
    flags = parser(__doc__, seed=1).parse_args()
    kinds = {"honest": honest_pairs, "seeds": searches}
    parts = {
        f"weights {kind} {d}": partial(work, d, flags.seed) for kind, work in kinds.items() for d in DESIGNS
    }
    results = run_parts(parts, flags)
    honest = {d: results[name] for d in DESIGNS if (name := f"weights honest {d}") in results}
    lines = [
        (
            d,
            ", ".join(r["units"]),
            r["seconds"],
            len(r["p"]),
            *(sum(p <= x for p in r["p"]) for x in LEVELS),
            sum(r["matched"]),
        )
        for d, r in honest.items()
    ]
    print(table(("Design", "Units", "Seconds", "Pairs", *(f"p <= {x:g}" for x in LEVELS), "Matched"), lines))
    rows, known = (
        [row for d in DESIGNS for row in results.get(f"weights seeds {d}", ())],
        ("with `build`", "a file alone"),
    )
    missed = [
        (name, *(share(not r[k] for r in rows if r["training"] == name) for k in known)) for name in TRAININGS
    ]
    print(table(("Seeds missed", *known), missed))


if __name__ == "__main__":
    main()
