"""False accusations and power at alpha = 0.01, where the declared recipe has a slip. About one CPU-hour; an
interrupted run goes on where it was."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import parser, run_parts, share, table
from benchmarks.slips.models import PROBLEMS
from benchmarks.slips.recipes import SLIPS
from benchmarks.slips.trial import Trials

Targets = list[dict[str, Any]]


def interval(targets: Targets) -> str:
    """From the 5th to the 95th percentile of the `derived` rate, resampling by target."""
    rates = np.array([np.mean([verdict == "derived" for verdict, _ in t["strangers"]]) for t in targets])
    means = np.random.default_rng(0).choice(rates, (10_000, len(rates))).mean(1)
    return " to ".join(f"{value:.1%}" for value in np.quantile(means, [0.05, 0.95]))


def row(name: str, targets: Targets) -> list[str]:
    def rate(role: str, *verdicts: str) -> str:
        return share(verdict in verdicts for target in targets for verdict, _ in target[role])

    copies = share(target["copy"][0] == "derived" for target in targets)
    honest = rate("strangers", "derived"), interval(targets), rate("strangers", "suspected")
    return [name, *honest, copies, rate("thefts", "derived"), rate("thefts", "derived", "suspected")]


def main() -> None:
    flags = parser(__doc__, seed=1).parse_args()
    trials = {problem: Trials(problem, flags.seed) for problem in PROBLEMS}
    parts = {
        f"slips {problem} {slip}": partial(trials[problem].of_slip, slip)
        for slip in SLIPS
        for problem in PROBLEMS
    }
    results = run_parts(parts, flags)
    targets = [
        target | {"slip": slip, "problem": problem}
        for slip in SLIPS
        for problem in PROBLEMS
        for target in results.get(f"slips {problem} {slip}", ())
    ]
    groups = {
        **{slip: [t for t in targets if t["slip"] == slip] for slip in SLIPS},
        **{problem: [t for t in targets if t["problem"] == problem] for problem in PROBLEMS},
        "seed declared": [t for t in targets if t["declared"]],
        "no seed": [t for t in targets if not t["declared"]],
        "all": targets,
    }
    header = (
        "",
        "Strangers `derived`",
        "90% interval",
        "`suspected`",
        "Copies `derived`",
        "Thefts `derived`",
        "or `suspected`",
    )
    print(table(header, [row(name, group) for name, group in groups.items() if group]))


if __name__ == "__main__":
    main()
