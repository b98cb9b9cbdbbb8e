"""What an empty `[privacy]` table costs with a built-in recipe, cold and warm."""

import time

from benchmarks.datasets import NODE, load
from benchmarks.privacy.common import Row, audited, case_for, cold_pool, saved, show
from gnnguard_audit.data.generated import node_graph
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.tasks import get_task

RECIPE = Recipe(Architecture(kind="gcn", dropout=0.5), Training(weight_decay=5e-4))


def measure(name: str) -> list[Row]:
    with cold_pool(load(NODE, name) if name == "Cora" else get_task(NODE).prepare(node_graph())) as pool:
        case, row = case_for(pool, RECIPE), {"Data": name, "Nodes": pool.dataset.graph.nodes}
        for run in ("Cold", "Warm"):
            began, trained = time.process_time(), pool.cost.models_trained
            audited(case)
            row[f"{run}, CPU s"] = f"{time.process_time() - began:.1f}"
            row[f"{run}, models"] = pool.cost.models_trained - trained
    return [row]


def main() -> None:
    show("Cost", (saved("cost", measure, name) for name in ("generated", "Cora")))
