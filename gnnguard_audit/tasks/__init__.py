"""The four levels, and the presets that a spec names: each is a level and a head."""

from gnnguard_audit.core.heads import Binary, Classes, Regression, Similarity
from gnnguard_audit.core.task import Task
from gnnguard_audit.tasks.graph_pairs import GraphPairLevel
from gnnguard_audit.tasks.graphs import GraphLevel
from gnnguard_audit.tasks.links import LinkLevel
from gnnguard_audit.tasks.nodes import NodeLevel

PRESETS = (
    Task("node-classification", NodeLevel(), Classes),
    Task("link-prediction", LinkLevel(), Binary),
    Task("graph-classification", GraphLevel(), Classes),
    Task("graph-matching", GraphPairLevel(), Similarity),
    Task("node-regression", NodeLevel(), Regression),
)


def get_task(name: str) -> Task:
    return next(task for task in PRESETS if task.name == name)
