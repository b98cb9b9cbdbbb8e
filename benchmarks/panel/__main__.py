"""Power and false accusations at alpha = 0.01. About two CPU-hours; an interrupted run goes on where it
was."""

from functools import partial

from benchmarks.datasets import GRAPH, LINK, MATCH, NODE, load
from benchmarks.harness import parser, run_parts
from benchmarks.panel import tables
from benchmarks.panel.trial import TARGETS, Panel

# CiteSeer was kept out of all tuning.
SETS = (
    (NODE, "Cora-public", "GCN"),
    (NODE, "CiteSeer", "GraphSAGE"),
    (LINK, "Cora", "GCN"),
    (LINK, "CiteSeer", "GraphSAGE"),
    (GRAPH, "ENZYMES", "GCNMean"),
    (GRAPH, "PROTEINS", "GraphSAGEMean"),
    (GRAPH, "BBBP", "GCNMean"),
    (GRAPH, "BBBP-200", "GCNMean"),
    (MATCH, "AIDS700nef", "SimGNN"),
    (MATCH, "LINUX", "GCNMean"),
)


def main() -> None:
    flags = parser(__doc__, seed=5).parse_args()
    panels = {
        f"{task} {data}": Panel(task, data, model, flags.seed, flags.device) for task, data, model in SETS
    }
    if not flags.tables:
        for task, data, _ in SETS:
            load(task, data)  # PyG processes the raw files on first use, which must not happen side by side
    run_parts({f"panel models {name}": panel.train for name, panel in panels.items()}, flags)
    trials = {
        f"panel {name} {i}": partial(panel.judge, i) for i in range(TARGETS) for name, panel in panels.items()
    }
    print(tables.of_panel(run_parts(trials, flags)))


if __name__ == "__main__":
    main()
