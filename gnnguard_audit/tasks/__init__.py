"""The levels, and the presets that a spec names: each is a level and a head."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gnnguard_audit.core.heads import Binary, Classes, Likeness, Regression, Similarity
from gnnguard_audit.core.task import Task
from gnnguard_audit.tasks.edges import EdgeLevel
from gnnguard_audit.tasks.encoders import EncoderLevel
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
    Task("graph-regression", GraphLevel(), Regression),
    Task("edge-classification", EdgeLevel(), Classes),
    Task("edge-regression", EdgeLevel(), Regression),
    Task("embedding", EncoderLevel(), Likeness),
)


def get_task(
    name: str,
    node_type: str | None = None,
    edge_type: Sequence[str] | None = None,
    attributes: Sequence[str] = (),
) -> Task:
    kind: Any = edge_type if isinstance(edge_type, str | None) else tuple(edge_type)
    preset = next(task for task in PRESETS if task.name == name)
    return replace(preset, node_type=node_type, edge_type=kind).carrying(*attributes)
