"""The poster of "Memorization in Graph Neural Networks": rates, alignments and label disagreement."""

import numpy as np

from benchmarks.privacy.common import (
    AUTHORS,
    Row,
    estimate,
    graph,
    percent,
    pool_for,
    saved,
    show,
    split,
    spread,
)
from gnnguard_audit.privacy import memorization
from gnnguard_audit.privacy.alignment import alignments
from gnnguard_audit.privacy.design import WITH_EDGES, Choice, Design
from gnnguard_audit.privacy.disagreement import Disagreement
from gnnguard_audit.privacy.explanations import LDS, separation
from gnnguard_audit.privacy.references import ReferenceRuns

LEVELS = [f"{level / 10:.2f}" for level in range(11)]
REAL = [
    "Cora",
    "CiteSeer",
    "Texas",
    "Wisconsin",
    "Actor",
    "Actor directed",
    "Cornell",
    "Chameleon",
    "Squirrel",
]
REAL += ["Chameleon filtered", "Squirrel filtered", "Minesweeper", "Tolokers"]
# Percent, from another implementation of the authors' protocol.
REFERENCE = {"0.00": 80.7, "0.30": 63.7, "0.50": 40.8, "0.70": 20.9, "1.00": 0}
REFERENCE |= {"Cora": 11.7, "CiteSeer": 27.7, "Texas": 51.1, "Wisconsin": 67.0, "Actor": 4.9}
SEEDS, MODELS, KERNEL_NODES = 3, 16, 512


def _references(name: str, seed: int) -> ReferenceRuns:
    return ReferenceRuns(pool_for(split(graph(name), seed)), AUTHORS, Design(None, seed), (WITH_EDGES,))


def _rates(runs: list[ReferenceRuns], name: str) -> Row:
    protocols = [memorization.by_protocol(run.protocol(), run.cohort.member.numpy()) for run in runs]
    pool = memorization.of_recipe(runs[0].balanced(MODELS), runs[0].protocol(), runs[0].cohort)
    return {
        "Reference %": REFERENCE.get(name, ""),
        "f and g %": spread((p.memorized.rate for p in protocols), 1, 100),
        "Its floor %": f"{np.mean([100 * p.noise_floor.rate for p in protocols]):.1f}",
        "Pool %": percent(pool.memorized),
        "Pool's floor %": f"{100 * pool.noise_floor.rate:.1f}",
    }


def synthetic(level: str) -> list[Row]:
    runs = [_references(f"h{level}-r{seed + 1}", seed) for seed in range(SEEDS)]
    first = runs[0]
    curve = alignments(first.pool, first.design, first.model(Choice(first.design, "f", 0)), KERNEL_NODES)
    kernels = {
        title: f"{getattr(curve[0], name):.3f} → {getattr(curve[-1], name):.3f}"
        for title, name in (("Graph", "graph"), ("Graph, centred", "graph_centred"), ("Target", "target"))
    }
    return [{"h": level, **_rates(runs, level), **kernels}]


def real(name: str) -> list[Row]:
    runs = [_references(name, seed) for seed in range(SEEDS)]
    first, cohort = runs[0], runs[0].cohort
    member = cohort.member.numpy()
    flags = memorization.scores(first.balanced(MODELS)).value > memorization.THRESHOLD
    [lds] = first.pool.results([Disagreement(first.design)])
    test = separation(LDS, lds["scores"].numpy()[member], flags[member])
    row = {"Data": name, "h": f"{cohort.membership.homophily(cohort.dataset):.2f}", **_rates(runs, name)}
    row["LDS: memorized, others"] = f"{test.mean_memorized:.2f}, {test.mean_others:.2f}" if test else "n/a"
    return [{**row, "LDS AUC": estimate(test and test.auc)}]


def main() -> None:
    show("syn-cora", (saved("syn-cora", synthetic, level) for level in LEVELS))
    show("Real graphs", (saved("real", real, name) for name in REAL))
