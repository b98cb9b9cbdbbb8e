"""What models of one graph give away of its edges."""

from dataclasses import replace

from benchmarks.datasets import LINK, load
from benchmarks.privacy.common import Row, case_for, estimate, graph, pool_for, saved, show, split
from gnnguard_audit.privacy.design import Design
from gnnguard_audit.privacy.edges import leak
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.recipe import Architecture, Training

SEED, AUDITS = 5102, 60
TRAINING = Training(epochs=200, weight_decay=5e-4)


def measure(name: str, kind: str) -> list[Row]:
    recipe = Recipe(Architecture(kind=kind, hidden=16, dropout=0.5), TRAINING)
    if name.endswith(" links"):
        recipe = Recipe(replace(recipe.blueprint, hidden=64, dropout=0), Training())
    dataset = load(LINK, name.removesuffix(" links")) if name.endswith(" links") else split(graph(name), SEED)
    case = case_for(pool_for(dataset), recipe, recipe.job(SEED))
    found, asked = (leak.measure(case, Design(None, SEED), given) for given in (recipe, None))
    return [
        {
            "Data": name,
            "Model": kind.upper(),
            "`edges.auc`": estimate(found.auc),
            "With no recipe": estimate(asked.auc),
            "Link stealing": f"{found.outsider.value:.3f}",
            "Features alone": f"{found.control.value:.3f}",
            "Changing features": f"{found.influence.value:.2f}",
        }
    ]


def chance(name: str) -> list[Row]:
    """An MLP never reads an edge. Each audit withholds other ones."""
    recipe = Recipe(Architecture(kind="mlp", hidden=16, dropout=0.5), TRAINING)
    case = case_for(pool_for(split(graph(name), SEED)), recipe, recipe.job(SEED))
    aucs = [leak.measure(case, Design(None, SEED + number), recipe).auc for number in range(1, AUDITS + 1)]
    return [
        {
            "Data": name,
            "The MLP's interval holds 0.5": f"{sum(a.low <= 0.5 <= a.high for a in aucs)} of {AUDITS}",
        }
    ]


def main() -> None:
    cases = [("Cora", kind) for kind in ("gcn", "sage", "gat", "mlp")]
    cases += [("CiteSeer", "gcn"), ("Chameleon", "gcn"), ("Cora links", "gcn")]
    show("Edges", (saved("edges", measure, *case) for case in cases))
    show("Edges, where there is no leak", [saved("edges-chance", chance, "Cora")])
