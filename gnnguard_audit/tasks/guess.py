"""The task that some data is most likely for."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from gnnguard_audit.tasks.labelled import is_graph


def task_of(data: Any) -> str:
    """An encoder's data looks like any other, so `embedding` is never the guess."""
    first: Any = data.get("train") if isinstance(data, Mapping) else data
    if isinstance(data, Mapping) and first is not None and not is_graph(first) and len(first):
        if not is_graph(first[0]):
            return "graph-matching"
        labels = [graph.stores[0].get("y") for graph in first]
        if any(y is None for y in labels) or all(
            getattr(g.y, "shape", ())[:1] == (g.num_nodes,) for g in first
        ):
            return f"node-{_kind([store.y for store in first[0].node_stores if 'y' in store])}"
        return f"graph-{_kind(labels)}"
    first = first[0] if isinstance(first, tuple | list) and first else first
    if not is_graph(first):
        return "link-prediction"
    for store in first.node_stores:
        if "train_mask" in store and "y" in store and store.y.shape[:1] == (store.num_nodes,):
            return f"node-{_kind([store.y])}"
    for store in first.edge_stores:
        y = store.get("edge_label", store.get("y") if "train_mask" in store else None)
        if y is not None and ("edge_label_index" not in store or (y > 1).any() or (y % 1 > 0).any()):
            return f"edge-{_kind([y])}"
    return "link-prediction"


def _kind(labels: list[Any]) -> str:
    real = any((y % 1 > 0).any() if isinstance(y, Tensor) else y % 1 > 0 for y in labels)
    return "regression" if real else "classification"
