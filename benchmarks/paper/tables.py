"""The paper's experiments, as the tables and the plot of docs/figures.md."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.harness import table
from benchmarks.paper.rows import PAPER

Results = dict[tuple[str, ...], Any]


def _of(results: Results, kind: str) -> Results:
    return {key[1:]: result for key, result in results.items() if key[0] == kind}


def _counts(result: dict[str, Any]) -> str:
    return f"{result['pirates']} + {result['independents']}"


def table_one(results: Results) -> str:
    rows = []
    for (task, data, model), row in results.items():
        paper, *theirs = PAPER[task, data][model]
        ours = [row.get(method, {}).get("accuracy") for method in ("DeepFool", "IPGuard")]
        baselines = [
            None if own is None else f"{own:.3f} ({other:.3f})"
            for own, other in zip(ours, theirs, strict=True)
        ]
        learned = row["learned"]
        figures = (
            paper,
            f"**{learned['accuracy']:.3f}**",
            learned["accuracy of all"],
            row["unlearned"]["accuracy"],
        )
        rows.append((task, data, model, row["target"], _counts(learned), *figures, *baselines))
    header = (
        "Task",
        "Data",
        "Target",
        "Its score",
        "Held out",
        "Paper",
        "Ours",
        "With failed models",
        "Unlearned",
    )
    return table((*header, "DeepFool (paper)", "IPGuard (paper)"), rows)


def all_tables(results: Results) -> str:
    rows, studies = _of(results, "row"), _of(results, "ablations")
    names = [f"{data} ({task})" for task, data, _ in studies]
    changes = [
        (change, *(study[change]["aruc"] for study in studies.values()))
        for change in next(iter(studies.values()), ())
    ]
    defaults = [
        (title, *(rows[key][name]["aruc"] if key in rows else None for key in studies))
        for title, name in (("The defaults", "learned"), ("The defaults, unlearned", "unlearned"))
    ]
    times = [
        (
            title,
            *(f"{rows[key][name]['seconds']:.1f}" if name in rows.get(key, ()) else None for key in studies),
        )
        for title, name in (("The defaults", "learned"), ("DeepFool", "DeepFool"), ("IPGuard", "IPGuard"))
    ]
    times += [
        (change, *(f"{study[change]['seconds']:.1f}" for study in studies.values()))
        for change, *_ in changes
        if "items" in change or "preset" in change or "base" in change
    ]
    general = [
        (test, key[1], _counts(r), r["accuracy"], r["aruc"])
        for key, tests in _of(results, "unseen").items()
        for test, r in tests.items()
    ]
    general += [
        (f"Target: {key[0]}", None, _counts(r), r["accuracy"], r["aruc"])
        for key, r in _of(results, "target").items()
    ]
    marks = [
        (key[1], r["before"], r["after"], r["marks learned"], r["accuracy"])
        for key, r in _of(results, "watermark").items()
    ]
    return "\n".join(
        [
            table_one(rows),
            table(("ARUC", *names), [*defaults, *changes]),
            table(("Seconds to construct", *names), times),
            table(("Test", "Data", "Held out", "Accuracy", "ARUC"), general),
            table(
                ("Watermark on", "Accuracy before", "After", "Marks learned", "Verification accuracy"), marks
            ),
        ]
    )


def draw_divergences(results: Results, keys: Sequence[tuple[str, ...]], path: Path) -> Path:
    figure = Figure(figsize=(10, 2.4), layout="constrained")
    for axes, key in zip(figure.subplots(1, len(keys), sharey=True), keys, strict=True):
        if row := results.get(("row", *key)):
            for values, label in zip(row["learned"]["divergence"], ("pirates", "independents"), strict=True):
                axes.hist(np.clip(values, 0, 40), np.linspace(0, 40, 41), label=label, alpha=0.7)
            axes.legend(frameon=False)
        axes.set(title=f"{key[1]}, {key[0]}", xlabel="KL divergence from the target")
        axes.title.set_fontsize(9)
    figure.savefig(path, dpi=90)
    return path
