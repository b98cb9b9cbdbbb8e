"""What an ordinary model of each level is like: the sizes and the training of independents and students."""

from dataclasses import dataclass
from typing import Any

from gnnguard_audit.core.task import Task
from gnnguard_audit.networks.encoding import SurrogateArchitecture
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.surrogates.trainer import Annealed


@dataclass(frozen=True)
class UsualModels:
    shapes: tuple[Architecture, ...]
    training: Training
    student: Training | None = None  # default: `training`, for longer


def _gcn(hidden: int, layers: int, **more: Any) -> Architecture:
    return SurrogateArchitecture(kind="gcn", hidden=hidden, layers=layers, **more)


_POOLED = (_gcn(32, 3), _gcn(32, 2, pooling="diff"))
_PAIRS = UsualModels((_gcn(64, 2, embedding=32), _gcn(32, 3)), Training(epochs=80))
# Pairs of nodes that each have a vector: more layers would only blur those, and a table needs larger steps.
_TABLES = UsualModels((_gcn(32, 1), _gcn(24, 1)), Training(epochs=80, lr=0.04))
# Two runs of a regression on whole graphs differ so little that a student must fit closely to show its
# teacher.
_GRAPH_VALUES = UsualModels(_POOLED[:1], Training(epochs=80), Annealed(epochs=240, lr=0.02))
# By `Level.item`.
_USUAL = {
    "node": UsualModels(
        (_gcn(64, 2, dropout=0.5), _gcn(32, 3, dropout=0.2)), Training(epochs=80, weight_decay=5e-4)
    ),
    "node pair": _PAIRS,
    "embedding pair": _PAIRS,
    "edge": UsualModels((_gcn(32, 2, embedding=16), _gcn(24, 2)), Training(epochs=80)),
    "graph": UsualModels(_POOLED, Training(epochs=80)),
    "graph pair": UsualModels((*_POOLED, _gcn(32, 2, pooling="simgnn")), Training(epochs=160)),
}


def usual_models(task: Task) -> UsualModels:
    if task.indexed and task.level.arity == 2:
        return _TABLES
    if task.level.item == "graph" and task.head.numeric:
        return _GRAPH_VALUES
    return _USUAL[task.level.item]
