"""Molecules, typed graphs, recommenders, knowledge graphs and encoders, with owners' models in plain PyG.

About 80 CPU-minutes; an interrupted run goes on where it was. The molecules need rdkit.
"""

from functools import partial
from typing import Any

from benchmarks.harness import parser, run_parts, share, table
from benchmarks.kinds.planted import planted, untrained
from benchmarks.kinds.timing import timed
from benchmarks.kinds.trial import Kind

# The scales of each one's small and large timed audits. Tox21 and Chameleon were kept out of all tuning.
KINDS = {
    "tox21": (0.3, 3),
    "esol": (0.28, 2.8),
    "umls": (0.1, 1),
    "cora_dgi": (0.1, 1),
    "imdb": (0.4, 4),
    "chameleon": (0.25, 2.5),
    "movielens_ratings": (0.7, 2.8),
    "movielens_links": (0.7, 2.8),
}


def ownership_row(name: str, rows: list[dict[str, Any]]) -> list[str]:
    stolen, honest = ([row for row in rows if row["stolen"] == side] for side in (True, False))
    students = [row for row in stolen if "student" in row["kind"]]

    def given(group: list[dict[str, Any]], verdict: str = "derived", key: str = "verdict") -> str:
        return share(row[key] == verdict for row in group if key in row)

    lists = [given(group, key="top-k") for group in (stolen, honest)]
    others = [given(honest, verdict) for verdict in ("suspected", "inconclusive")]
    return [name, given(stolen), given(students), given(honest), *others, *lists]


def privacy_row(name: str, found: dict[str, Any], control: dict[str, Any]) -> list[Any]:
    auc = control.get("auc") and "{:.2f} ({:.2f} to {:.2f})".format(*control["auc"])
    return [
        name,
        share(found.get("planted", ())),
        share(found.get("others", ())),
        found.get("separation"),
        auc,
    ]


def timing_row(name: str, *sizes: dict[str, Any]) -> list[str]:
    cells = ("{nodes:,} / {edges:,}", "{one run:.2f}", "{seconds:.0f}")
    return [name, *(cell.format_map(size) for size in sizes for cell in cells)]


def main() -> None:
    flags = parser(__doc__, seed=2).parse_args()
    kinds, sizes = {name: Kind(name, flags.seed, flags.device) for name in KINDS}, ("small", "large")
    parts = {f"kinds ownership {name}": kind.judge for name, kind in kinds.items()}
    for name, kind in kinds.items():
        parts[f"kinds untrained {name}"] = partial(untrained, kind)
        if kind.owner.TASK != "embedding":
            parts[f"kinds planted {name}"] = partial(planted, kind)
        for size, scale in zip(sizes, KINDS[name], strict=True):
            parts[f"kinds timed {name} {size}"] = partial(timed, kind, scale)
    done = {name.removeprefix("kinds "): found for name, found in run_parts(parts, flags).items()}
    header = [
        "Kind",
        "Thefts",
        "Students",
        "Honest: derived",
        "Suspected",
        "Inconclusive",
        "Top 10: thefts",
        "Honest",
    ]
    print(
        table(header, (ownership_row(n, done[f"ownership {n}"]) for n in KINDS if f"ownership {n}" in done))
    )
    header = [
        "Kind",
        "Planted",
        "Others",
        "AUC of M",
        "Untrained: attack's AUC",
    ]
    print(
        table(
            header,
            (privacy_row(n, done.get(f"planted {n}", {}), done.get(f"untrained {n}", {})) for n in KINDS),
        )
    )
    both = {n: [done[key] for size in sizes if (key := f"timed {n} {size}") in done] for n in KINDS}
    print(
        table(["Kind", *["Nodes / edges", "One run", "Audit"] * 2], (timing_row(n, *both[n]) for n in KINDS))
    )


if __name__ == "__main__":
    main()
