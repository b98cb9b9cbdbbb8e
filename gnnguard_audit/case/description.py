"""The models and the data in words and counts, for a reader who can do nothing with a hash."""

from collections import Counter
from collections.abc import Iterable
from pathlib import PurePath

from torch_geometric.nn import MessagePassing

from gnnguard_audit.case.case import Case
from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.model import Model, Tensors
from gnnguard_audit.findings.context import Descriptions
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.recipe import Training
from gnnguard_audit.usercode.script import ScriptCode

NAMED_TYPES = 6
_PURPOSES = {
    "node-classification": "puts each node of a graph in a class",
    "node-regression": "estimates a quantity for each node of a graph",
    "graph-classification": "puts whole graphs in classes",
    "graph-regression": "estimates a quantity for a whole graph",
    "link-prediction": "predicts which nodes of a graph are linked",
    "edge-classification": "puts each edge of a graph in a class",
    "edge-regression": "estimates a quantity for each edge of a graph",
    "embedding": "describes each node of a graph by a list of numbers",
    "graph-matching": "scores how alike two graphs are",
}


def described(case: Case) -> Descriptions:
    target, dataset = case.target, case.dataset
    return Descriptions(
        target=f"{target.description} It {_PURPOSES[dataset.task.name]}.".strip(),
        recipe=_of_recipe(target.recipe, target.seed is not None),
        data=f"{_of_graphs(dataset)} {_of_labels(dataset)}".strip(),
    )


def of_model(what: str, model: Model, weights: Tensors | None) -> str:
    """`what` is a phrase such as "The ONNX file a.onnx"."""
    parts = []
    if isinstance(model, ModuleModel):
        layers = Counter(type(m).__name__ for m in model.module.modules() if isinstance(m, MessagePassing))
        if layers:
            parts.append(f"{_counted(layers.total(), 'graph layer')} ({', '.join(layers)})")
    if weights:
        parts.append(_counted(sum(tensor.numel() for tensor in weights.values()), "weight"))
    return f"{what}, with {_listed(parts)}." if parts else f"{what}."


def _of_recipe(recipe: Recipe | None, has_seed: bool) -> str:
    seed = "The owner gave the auditor the seed." if has_seed else "No seed was given."
    if recipe is None:
        return f"No recipe, or code that trains it, was given. {seed}"
    if isinstance(train := recipe.train, Training):
        return f"The recipe is a standard training of {_counted(train.epochs, 'round')}, as declared. {seed}"
    kind = "script" if isinstance(train, ScriptCode) else "function"
    return f"The recipe is the owner's training {kind}, {PurePath(train.label).name}. {seed}"


def _of_graphs(dataset: Dataset) -> str:
    graph = dataset.graph
    size = f"{_counted(graph.nodes, 'node')} and {_counted(graph.edges, 'directed edge')}"
    # The graphs of a task on nodes or edges have been joined into one.
    whole = f"{size} in all." if graph.batch is None else f"{_counted(graph.units, 'graph')}, with {size}."
    if graph.schema.typed:
        kinds = graph.schema.node_types
        counts = [f"{len(graph.nodes_of(kind)):,} of type {kind}" for kind in kinds[:NAMED_TYPES]]
        rest = [f"those of {_counted(len(kinds) - NAMED_TYPES, 'other type')}"] * (len(kinds) > NAMED_TYPES)
        return f"{whole} The nodes are {_listed(counts + rest)}."
    if dataset.random_attributes or graph.schema.indexed:
        return whole
    return f"{whole} Each node has {_counted(graph.width, 'feature')}."


def _of_labels(dataset: Dataset) -> str:
    if dataset.task.name == "embedding":
        return ""
    splits = {"training": dataset.train, "validation": dataset.val, "testing": dataset.test}
    counts = [f"{len(labels):,} for {purpose}" for purpose, labels in splits.items() if labels]
    head = dataset.head
    classes = f", in {head.width:,} classes" if head.has_classes and head.width > 1 else ""
    return f"Labelled {dataset.level.item}s{classes}: {_listed(counts)}."


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _listed(parts: Iterable[str]) -> str:
    *first, last = parts
    return f"{', '.join(first)} and {last}" if first else last
