"""The panel's results, as the tables of docs/figures.md."""

from typing import Any

import numpy as np

from benchmarks.datasets import GRAPH, LINK, MATCH, NODE
from benchmarks.harness import share, table
from benchmarks.panel.trial import BACKGROUNDS, BUDGETS, DISGUISES, THEFTS
from gnnguard_audit.surrogates.thefts import UNSEEN_THEFTS

TASKS = (NODE, LINK, GRAPH, MATCH)
LIGHT = ("fine-tuned, last layer", "fine-tuned, all layers", "int8")
Rows = list[dict[str, Any]]


def _flatten(results: dict[str, Any]) -> tuple[Rows, Rows]:
    thefts, honest = [], []
    for name, result in results.items():
        _, task, data, _ = name.split()
        # The Univerifier alone gets the threshold that flags 1% of this target's honest models.
        threshold = np.quantile([row["score"] for row in result["honest"]], 0.99)
        where = {"task": task, "data": data}
        thefts += [row | where | {"alone": row["score"] > threshold} for row in result["thefts"]]
        honest += [row | where for row in result["honest"]]
    return thefts, honest


def _where(rows: Rows, **wanted: Any) -> Rows:
    return [row for row in rows if all(row[key] == value for key, value in wanted.items())]


def _verdicts(rows: Rows, *verdicts: str) -> str:
    return share(row["verdict"] in verdicts for row in rows)


def _unseen(rows: Rows) -> Rows:
    return [row for row in rows if row["kind"] in UNSEEN_THEFTS]


def of_panel(results: dict[str, Any]) -> str:
    attempts, honest = _flatten(results)
    thefts = _where(attempts, worked=True)
    groups = [{"task": task} for task in TASKS]
    sets = [
        {"task": task, "data": data}
        for task in TASKS
        for data in dict.fromkeys(r["data"] for r in _where(thefts, task=task))
    ]

    def name(group: dict[str, str]) -> str:
        return ", ".join(group.values()) or "all"

    def pair(rows: Rows) -> str:
        return (
            f"{sum(r['verdict'] == 'derived' for r in rows)} / {sum(r['alone'] for r in rows)} / {len(rows)}"
        )

    power = [
        (
            name(group),
            _verdicts(rows := _where(thefts, **group), "derived"),
            _verdicts(_unseen(rows), "derived"),
            _verdicts(_where(attempts, **group), "derived"),
            share(row["alone"] for row in rows),
        )
        for group in (*groups, *sets)
    ]
    kinds = [
        (
            kind + " (unseen)" * (kind in UNSEEN_THEFTS),
            *(pair(_where(thefts, kind=kind, task=task)) for task in TASKS),
        )
        for kind in THEFTS
    ]
    false = [
        (
            name(group),
            _verdicts(rows := _where(honest, **group), "derived"),
            _verdicts([row for row in rows if row["kind"] not in THEFTS], "derived"),
            _verdicts(rows, "derived", "suspected"),
            _verdicts(_unseen(rows), "derived", "suspected"),
            _verdicts(rows, "inconclusive"),
        )
        for group in (*groups, {})
    ]
    budgets = [
        (
            f"{budget or 'no limit'}, {output}",
            *(share(r[f"{budget} {output}"] for r in _where(thefts, **g)) for g in groups),
        )
        for output in ("logits", "labels")
        for budget in BUDGETS
    ]
    backgrounds = [
        (size, *(share(r[f"background of {size}"] for r in _where(thefts, **g)) for g in groups))
        for size in BACKGROUNDS
    ]
    disguised = [row for row in thefts if "disguised" in row]
    disguises = [
        (
            kind,
            *(share(row["disguised"][kind] == "derived" for row in _where(disguised, **g)) for g in groups),
        )
        for kind in DISGUISES
    ]
    disguises.append(
        (
            "embeddings",
            *(share(r["embeddings"] for r in _where(thefts, **g) if "embeddings" in r) for g in groups),
        )
    )
    levels = [
        (f"p <= {level}", share(row["p"] <= level for row in honest))
        for level in (0.01, 0.05, 0.1, 0.25, 0.5)
    ]
    unseeded = [
        (
            name(group),
            *(
                share(row["no seed"] in verdicts for row in _where(rows, **group))
                for rows in (thefts, honest)
                for verdicts in (("derived",), ("derived", "suspected"))
            ),
        )
        for group in (*groups, {})
    ]
    typical = {key: result for key, result in results.items() if not result["outlier"]}
    light = [row for result in typical.values() for row in result["thefts"] if row["kind"] in LIGHT]
    or_suspected = "`derived` or `suspected`", "The same, unseen kinds"
    return "\n".join(
        [
            table(("Thefts", "`derived`", "Unseen kinds", "With failed thefts", "Univerifier alone"), power),
            table(("`derived` / Univerifier alone / thefts", *TASKS), kinds),
            table(
                ("Honest pairs", "`derived`", "Of those from scratch", *or_suspected, "`inconclusive`"),
                false,
            ),
            table(("Honest pairs", "Share"), levels),
            table(("Queries, output", *TASKS), budgets),
            table(("Independents", *TASKS), backgrounds),
            table(("Disguise", *TASKS), disguises),
            table(
                ("With no seed", "Thefts `derived`", "or `suspected`", "Honest `derived`", "or `suspected`"),
                unseeded,
            ),
            f"Targets refused as outliers: {share(result['outlier'] for result in results.values())}",
            "Of the others, exact copies:"
            f" {share(r['copy with no seed'] == 'derived' for r in typical.values())}",
            f"Lightly tuned copies: {share(row['no seed'] == 'derived' for row in light)}",
        ]
    )
