"""Time the product beside plain PyG. A finished part is not run again: delete its file to repeat it."""

from functools import partial

import joblib

from benchmarks.datasets import GRAPH, MATCH, NODE
from benchmarks.harness import parser, run_parts, table
from benchmarks.speed import audits, compiling, fingerprint, hooks, training
from benchmarks.speed.data import DATA
from benchmarks.speed.timing import Row
from gnnguard_audit.settings.ownership import OwnershipSettings


def _cells(row: Row) -> list[str | None]:
    ratio = f"{row['plain'] / row['product']:.1f}x" if "plain" in row else None
    seconds = (
        f"{row[key]:.{0 if row[key] >= 100 else 1 if row[key] >= 3 else 3}f}" if key in row else None
        for key in ("product", "plain")
    )
    memory = (f"{row[key]:,.0f}" if key in row else None for key in ("product MB", "plain MB"))
    return [row["work"], *seconds, ratio, *memory, row["note"]]


def main() -> None:
    arguments = parser(__doc__, seed=7002)
    arguments.set_defaults(processes=1)
    flags = arguments.parse_args()
    device = flags.device
    parts = {f"training {name}": partial(training.built_in, device, name) for name in ("Cora-public", "Cora")}
    default, paper = OwnershipSettings(), OwnershipSettings(preset="paper")
    for task, settings in ((NODE, default), (NODE, paper), (GRAPH, default)):
        step = partial(fingerprint.joint_step, device, task, DATA[task], settings)
        parts[f"fingerprint {task} {settings.preset}"] = step
    parts |= {
        f"ownership {task}": partial(audits.ownership, device, task, name, in_full=task == MATCH)
        for task, name in DATA.items()
    }
    parts["privacy"] = partial(audits.privacy, device, "Cora")
    if device == "cpu":
        parts |= {
            f"hooks {task}": partial(hooks.weighed, device, task, DATA[task]) for task in (NODE, GRAPH, MATCH)
        }
        parts["compiling"] = partial(compiling.first_use, DATA)
        parts["workers"] = partial(training.owners_recipe, device, max(2, joblib.cpu_count()))
    parts |= {f"large {n} nodes": partial(audits.large, device, n) for n in (17_000, 170_000)}
    named = {f"speed {device} {name}": partial(part, flags.seed) for name, part in parts.items()}
    rows = [row for result in run_parts(named, flags).values() for row in result]
    header = ["Work", "Product, s", "Plain PyG, s", "Ratio", "Product, MB", "Plain PyG, MB", "Note"]
    print(table(header, (_cells(row) for row in rows if "work" in row)))
    if savings := [list(row.values()) for row in rows if "saving" in row]:
        print("Work that stopping early leaves out. The ratios above do not count it.\n")
        print(
            table(
                ["Audit", "Fingerprint steps taken", "Twins for a suspect that is cleared at once"], savings
            )
        )


if __name__ == "__main__":
    main()
