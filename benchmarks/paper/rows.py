"""The 22 rows of Table 1: their targets, their reference models and the paper's own figures."""

from dataclasses import dataclass
from functools import cached_property

from benchmarks.datasets import GRAPH, LINK, MATCH, NODE
from gnnguard_audit.core.hashing import derive_seed
from gnnguard_audit.pool.job import ModelJob
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.recipe import Architecture, Kind, Pooling, Training
from gnnguard_audit.surrogates.population import Reference, Surrogates
from gnnguard_audit.surrogates.thefts import PAPER_THEFTS, JobBuilder, Theft
from gnnguard_audit.tasks import get_task

MODELS: dict[str, tuple[Kind, Pooling]] = {
    "GCN": ("gcn", "mean"),
    "GraphSAGE": ("sage", "mean"),
    "GCNMean": ("gcn", "mean"),
    "GCNDiff": ("gcn", "diff"),
    "GraphSAGEMean": ("sage", "mean"),
    "GraphSAGEDiff": ("sage", "diff"),
    "SimGNN": ("gcn", "simgnn"),
}
# Mean test accuracy of GNNGuard, DeepFool and IPGuard, from the cells of Table 1.
PAPER: dict[tuple[str, str], dict[str, tuple[float, float, float | None]]] = {
    (GRAPH, "ENZYMES"): {
        "GCNMean": (1.0, 0.711, 0.507),
        "GCNDiff": (1.0, 0.544, 0.498),
        "GraphSAGEMean": (1.0, 0.651, 0.508),
        "GraphSAGEDiff": (1.0, 0.757, 0.493),
    },
    (GRAPH, "PROTEINS"): {
        "GCNMean": (0.967, 0.574, 0.513),
        "GCNDiff": (0.961, 0.597, 0.503),
        "GraphSAGEMean": (0.989, 0.581, 0.5),
        "GraphSAGEDiff": (0.984, 0.529, 0.508),
    },
    (MATCH, "AIDS700nef"): {
        "GCNMean": (0.952, 0.894, None),
        "GCNDiff": (0.925, 0.935, None),
        "SimGNN": (0.943, 0.892, None),
    },
    (MATCH, "LINUX"): {
        "GCNMean": (0.933, 0.733, None),
        "GCNDiff": (0.797, 0.74, None),
        "SimGNN": (0.752, 0.653, None),
    },
    (NODE, "Cora"): {"GCN": (1.0, 0.895, 0.478), "GraphSAGE": (1.0, 0.963, 0.529)},
    (NODE, "CiteSeer"): {"GCN": (0.986, 0.891, 0.451), "GraphSAGE": (0.992, 0.957, 0.483)},
    (LINK, "Cora"): {"GCN": (0.838, 0.807, None), "GraphSAGE": (0.823, 0.808, None)},
    (LINK, "CiteSeer"): {"GCN": (0.844, 0.855, None), "GraphSAGE": (0.873, 0.859, None)},
}


def recipe_of(task: str, model: str) -> Recipe:
    """Three layers, as in section 4.1.5. The paper gives no width and no epochs."""
    kind, pooling = MODELS[model]
    node = task == NODE
    architecture = Architecture(
        kind=kind, hidden=64 if node else 32, layers=3, dropout=0.5 * node, pooling=pooling
    )
    return Recipe(architecture, Training(epochs=150 if task == MATCH else 100, weight_decay=5e-4 * node))


@dataclass(frozen=True)
class Row:
    """`size` pirates and as many independents, of which half are held out."""

    task: str
    data: str
    model: str
    size: int
    seed: int

    @cached_property
    def target(self) -> ModelJob:
        return recipe_of(self.task, self.model).job(derive_seed("target", self.seed, self.model))

    @cached_property
    def surrogates(self) -> Surrogates:
        """The same for all rows of a data set: its spare twins are those of every row's target."""

        def spare(seed: int) -> ModelJob:
            model = JobBuilder(get_task(self.task), seed).pick("row", *PAPER[self.task, self.data])
            return recipe_of(self.task, model).job(seed)

        return Surrogates(get_task(self.task), self.seed, spare)

    def pirates(self, role: str, thefts: dict[str, Theft] = PAPER_THEFTS) -> list[Reference]:
        return self.surrogates.pirates(self.target, thefts, self.size // 2, f"{role} {self.model}")

    def independents(self, role: str) -> list[Reference]:
        return self.surrogates.paper_independents(self.size // 2, role)
