"""Table 1 and the rest of the paper's experiments. About four CPU-hours; an interrupted run goes on where
it was."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks.datasets import GRAPH, LINK, MATCH, NODE, RESULTS, load
from benchmarks.harness import parser, run_parts, runtime
from benchmarks.paper import baselines, generalisation, tables
from benchmarks.paper.ablations import ablations
from benchmarks.paper.rows import PAPER, Row
from benchmarks.paper.trial import Half, Trial, jobs_of
from gnnguard_audit.pool.pool import Pool

STUDIED = (
    (NODE, "Cora", "GCN"),
    (LINK, "Cora", "GCN"),
    (GRAPH, "ENZYMES", "GCNMean"),
    (MATCH, "AIDS700nef", "GCNMean"),
)


def pool_of(row: Row, device: str) -> Pool:
    return Pool(load(row.task, row.data), runtime(device))


def train(rows: list[Row], device: str) -> int:
    """A data set's models in one go, which makes the largest stacks on a GPU."""
    roles = ("train", "test")
    jobs = [
        job
        for row in rows
        for role in roles
        for job in jobs_of([*row.pirates(role), *row.independents(role)])
    ]
    pool_of(rows[0], device).ensure(jobs)
    return len({job.digest for job in jobs})


def trial_of(row: Row, device: str) -> Trial:
    pool = pool_of(row, device)
    known = Half(pool, [row.target, *jobs_of(row.pirates("train"))], jobs_of(row.independents("train")))
    return Trial(known, Half(pool, jobs_of(row.pirates("test")), jobs_of(row.independents("test"))), row.seed)


def table_row(row: Row, device: str) -> dict[str, Any]:
    trial = trial_of(row, device)
    dataset, held_out = trial.train.dataset, trial.train.dataset.held_out
    logits = trial.train.models[0].load(dataset).ask(dataset.graph.asking(held_out.items))
    methods = ["DeepFool", "IPGuard"] if dataset.head.width > 1 else ["DeepFool"]
    return {
        "target": dataset.head.score(logits, held_out.y),
        "learned": trial.run(trial.default),
        "unlearned": trial.run(replace(trial.default, steps=0, data_competes=False)),
        **{method: baselines.boundary_fingerprint(trial, method) for method in methods},
    }


def on_pool(experiment: Callable[..., Any], row: Row, device: str) -> Any:
    return experiment(row, pool_of(row, device))


def main() -> None:
    options = parser(__doc__, seed=1)
    options.add_argument(
        "--size", type=int, default=200, help="pirates, and as many independents, for each row"
    )
    flags = options.parse_args()
    device, size = flags.device, flags.size
    rows = {
        (*key, model): Row(*key, model, size, flags.seed) for key, models in PAPER.items() for model in models
    }
    if not flags.tables:
        for key in PAPER:
            load(*key)  # PyG processes the raw files on first use, which must not happen side by side
    sets = {key: [rows[*key, model] for model in models] for key, models in PAPER.items()}
    run_parts(
        {f"paper{size} models {' '.join(key)}": partial(train, group, device) for key, group in sets.items()},
        flags,
    )

    parts: dict[str, Callable[[], Any]] = {}
    for key in STUDIED:
        parts[f"ablations {' '.join(key)}"] = lambda row=rows[key]: ablations(trial_of(row, device))
    for name, make, key in (
        ("EigenPooling", generalisation.EigenPooled, STUDIED[2]),
        ("autoencoder", generalisation.autoencoder, STUDIED[1]),
    ):
        parts[f"target {name}"] = lambda make=make, row=rows[key]: generalisation.other_target(
            make, pool_of(row, device), row.seed
        )
    for key in (STUDIED[0], STUDIED[2]):
        parts[f"unseen {' '.join(key)}"] = partial(on_pool, generalisation.unseen_pirates, rows[key], device)
    for key in (STUDIED[2], (GRAPH, "PROTEINS", "GCNMean")):
        parts[f"watermark {' '.join(key)}"] = partial(on_pool, baselines.watermark, rows[key], device)
    parts |= {f"row {' '.join(key)}": partial(table_row, row, device) for key, row in rows.items()}
    found = run_parts({f"paper{size} {name}": part for name, part in parts.items()}, flags)
    results = {tuple(name.split()[1:]): result for name, result in found.items()}
    print(tables.all_tables(results))
    print(
        "The divergences are drawn in"
        f" {tables.draw_divergences(results, STUDIED, RESULTS / 'divergence.png')}"
    )


if __name__ == "__main__":
    main()
