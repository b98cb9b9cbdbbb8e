"""The panel's results, as the tables of docs/figures.md."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.datasets import GRAPH, LINK, MATCH, NODE
from benchmarks.harness import share, table
from benchmarks.panel.trial import BUDGETS, DISGUISES, THEFTS
from gnnguard_audit.surrogates.thefts import UNSEEN_THEFTS

GROUPS = {NODE: "nodes", LINK: "links", GRAPH: "graphs", "molecules": "molecules", MATCH: "matching"}
Row = dict[str, Any]
Rows = list[Row]


def _flatten(results: dict[str, Any]) -> tuple[Rows, Rows]:
    thefts, honest = [], []
    for name, result in results.items():
        _, task, data, _ = name.split()
        # The Univerifier alone gets the threshold that flags 1% of this target's honest models.
        threshold = np.quantile([row["score"] for row in result["honest"]], 0.99)
        where = {
            "group": GROUPS["molecules" if data.startswith("BBBP") else task],
            "data": data,
            "target": name,
        }
        thefts += [row | where | {"alone": row["score"] > threshold} for row in result["thefts"]]
        honest += [row | where for row in result["honest"]]
    return thefts, honest


def _where(rows: Rows, **wanted: Any) -> Rows:
    return [row for row in rows if all(row[key] == value for key, value in wanted.items())]


def _derived(rows: Rows, key: str = "verdict", *others: str) -> str:
    return share(row[key] in ("derived", *others) for row in rows)


def _interval(rows: Rows) -> str:
    """From the 5th to the 95th percentile of the `derived` rate, resampling by target."""
    targets = {row["target"] for row in rows}
    rates = [np.mean([r["verdict"] == "derived" for r in _where(rows, target=t)]) for t in sorted(targets)]
    means = np.random.default_rng(0).choice(rates or [0], (10_000, len(rates) or 1)).mean(1)
    return " to ".join(f"{value:.1%}" for value in np.quantile(means, [0.05, 0.95]))


def _by_group(title: str, lines: dict[str, tuple[Rows, Callable[[Row], Any]]]) -> str:
    cells = [
        (name, *(share(map(outcome, _where(rows, group=group))) for group in GROUPS.values()))
        for name, (rows, outcome) in lines.items()
    ]
    return table((title, *GROUPS.values()), cells)


def _power(attempts: Rows) -> str:
    places = [{"group": group} for group in GROUPS.values()]
    places += [{"group": g, "data": d} for g, d in dict.fromkeys((r["group"], r["data"]) for r in attempts)]
    lines = [
        (
            ", ".join(place.values()),
            _derived(rows := _where(attempts, worked=True, **place)),
            _derived(_where(rows, student=True)),
            _derived([row for row in rows if row["kind"] in UNSEEN_THEFTS]),
            _derived(_where(attempts, **place)),
            _derived(rows, "answers"),
            share(row["alone"] for row in rows),
        )
        for place in places
    ]
    header = (
        "As files",
        "Students",
        "Unseen kinds",
        "With failed thefts",
        "By answers alone",
        "Univerifier alone",
    )
    return table(("Thefts `derived`", *header), lines)


def _kinds(thefts: Rows) -> str:
    def counts(rows: Rows) -> str:
        return " / ".join(
            str(sum(row[key] == "derived" for row in rows)) for key in ("verdict", "answers")
        ) + (f" / {len(rows)}")

    lines = [
        (
            kind + " (unseen)" * (kind in UNSEEN_THEFTS),
            *(counts(_where(thefts, kind=kind, group=group)) for group in GROUPS.values()),
        )
        for kind in THEFTS
    ]
    return table(("As files / by answers alone / thefts", *GROUPS.values()), lines)


def _false_accusations(honest: Rows) -> str:
    lines = [
        (
            place.get("group", "all"),
            _derived(rows := _where(honest, **place)),
            _interval(rows),
            _derived([row for row in rows if row["kind"] not in THEFTS]),
            _derived(rows, "verdict", "suspected"),
            share(row["verdict"] == "inconclusive" for row in rows),
        )
        for place in (*({"group": group} for group in GROUPS.values()), {})
    ]
    header = (
        "`derived`",
        "90% interval",
        "Of those from scratch",
        "`derived` or `suspected`",
        "`inconclusive`",
    )
    return table(("Honest pairs, as files", *header), lines)


def of_panel(results: dict[str, Any]) -> str:
    attempts, honest = _flatten(results)
    thefts = _where(attempts, worked=True)
    copies, disguised = _where(attempts, student=False), [row for row in thefts if "disguised" in row]
    asked = [*(f"{budget} {output}" for output in ("logits", "labels") for budget in BUDGETS), "embeddings"]

    def is_derived(key: str, *others: str) -> Callable[[Row], bool]:
        return lambda row: row[key] in ("derived", *others)

    def surely(row: Row) -> bool:
        return row["no recipe"] == "derived" and row["no recipe p"] <= 1e-6

    weights = {
        "No recipe: `derived`, with p <= 1e-6": (copies, surely),
        "The same, for those pruned to 90% and tuned": (_where(copies, kind="pruned 90% and tuned"), surely),
        "No recipe: honest models `derived`": (honest, is_derived("no recipe")),
        "With the seed, and their units shuffled: `derived`": (
            _where(copies, worked=True),
            is_derived("shuffled"),
        ),
    }
    unseeded = {
        "Thefts `derived`": (thefts, is_derived("no seed")),
        "or `suspected`": (thefts, is_derived("no seed", "suspected")),
        "Honest models `derived`": (honest, is_derived("no seed")),
        "or `suspected` ": (honest, is_derived("no seed", "suspected")),
    }
    levels = [(f"p <= {p}", share(row["p"] <= p for row in honest)) for p in (0.01, 0.05, 0.1, 0.25, 0.5)]
    return "\n".join(
        [
            _power(attempts),
            _kinds(thefts),
            _by_group("Thefts that keep the weights", weights),
            _by_group("Thefts", {key: (thefts, lambda row, key=key: row[key]) for key in asked}),
            _by_group("Honest models", {key: (honest, lambda row, key=key: row[key]) for key in asked}),
            _by_group(
                "Disguise",
                {k: (disguised, lambda row, k=k: row["disguised"][k] == "derived") for k in DISGUISES},
            ),
            _false_accusations(honest),
            table(("Honest pairs", "Share"), levels),
            _by_group("With no seed, by answers alone", unseeded),
            f"Targets refused as outliers: {share(result['outlier'] for result in results.values())}",
        ]
    )
