"""Power and false accusations at alpha = 0.01. About two CPU-hours; an interrupted run goes on where it
was."""

from functools import partial

from benchmarks.datasets import GRAPH, LINK, MATCH, NODE, load
from benchmarks.harness import parser, run_parts
from benchmarks.panel import calibration, tables
from benchmarks.panel.trial import TARGETS, Panel

# CiteSeer was kept out of all tuning.
SETS = (
    (NODE, "Cora-public", "GCN"),
    (NODE, "CiteSeer", "GraphSAGE"),
    (LINK, "Cora", "GCN"),
    (LINK, "CiteSeer", "GraphSAGE"),
    (GRAPH, "ENZYMES", "GCNMean"),
    (GRAPH, "PROTEINS", "GraphSAGEMean"),
    (MATCH, "AIDS700nef", "SimGNN"),
    (MATCH, "LINUX", "GCNMean"),
)


def main() -> None:
    flags = parser(__doc__, seed=4).parse_args()
    panels = {
        f"{task} {data}": Panel(task, data, model, flags.seed, flags.device) for task, data, model in SETS
    }
    if not flags.tables:
        for task, data, _ in SETS:
            load(task, data)  # PyG processes the raw files on first use, which must not happen side by side
    cora = next(iter(panels.values()))
    chunks = [
        (truth, start)
        for truth, (_, count) in calibration.TRUTHS.items()
        for start in range(0, count, calibration.CHUNK)
    ]
    run_parts({f"panel models {name}": panel.train for name, panel in panels.items()}, flags)
    trials = {
        f"panel {name} {i}": partial(panel.judge, i) for i in range(TARGETS) for name, panel in panels.items()
    }
    judged = run_parts(trials, flags)
    run_parts(
        {f"calibration models {t} {s}": partial(calibration.train, cora, t, s) for t, s in chunks}, flags
    )
    plain = run_parts(
        {f"calibration {t} {s}": partial(calibration.judge, cora, t, s) for t, s in chunks}, flags
    )
    print(tables.of_panel(judged), tables.of_calibration(plain), sep="\n")


if __name__ == "__main__":
    main()
