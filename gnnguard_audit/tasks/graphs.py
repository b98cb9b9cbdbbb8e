"""The level whose items are whole graphs."""

from typing import Any

import torch
from torch import Tensor

from gnnguard_audit.core.dataset import Dataset, Labels
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.task import Level, Task
from gnnguard_audit.tasks.checks import joined_graphs
from gnnguard_audit.tasks.labelled import checked_splits


class GraphLevel(Level):
    unit, arity, item = "graph", 1, "graph"

    def dataset(self, task: Task, source: Any, where: str) -> Dataset:
        parts = checked_splits(source, task, where)
        graphs = [graph for part in parts.values() for graph in part]
        query = joined_graphs(graphs, task, where, batch=True)
        if any(graph.stores[0].get("y") is None for graph in graphs):
            raise AuditError(where, "a graph has no label `y`", "Give each graph its label.")
        values = [torch.as_tensor(graph.y).reshape(1, -1) for graph in graphs]
        if len({value.shape for value in values}) > 1:
            raise AuditError(where, "`y` differs in size between graphs", "Give each graph one label.")
        head, y, known = task.head.of_labels(torch.cat(values), len(graphs), where)
        # Of several labels, training skips the missing ones.
        if not (torch.all if y.dim() == 1 else torch.any)(known[: len(parts["train"])]):
            remedy = "Give it its label (classes count from 0), or leave it out."
            raise AuditError(where, "a training graph has a missing or negative label", remedy)
        numbers = torch.arange(len(graphs)).split([len(part) for part in parts.values()])
        labels = {
            name: Labels(query.items, y)[index[known[index]]]
            for name, index in zip(parts, numbers, strict=True)
        }
        random = "random_x" in graphs[0]
        return Dataset(
            task,
            {**source, **parts} if random else dict(source),
            head,
            query,
            labels["train"],
            labels.get("val") or None,
            labels.get("test") or None,
            random,
        )

    def arguments(self, query: Query) -> dict[str, Tensor]:
        return query.take_graphs(query.items[:, 0]).tensors()
