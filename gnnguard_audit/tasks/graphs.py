"""The level whose items are whole graphs."""

from typing import Any

import torch
from torch import Tensor

from gnnguard_audit.core.dataset import Dataset, Labels
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.query import Query, collate
from gnnguard_audit.core.task import Level, Task
from gnnguard_audit.tasks.checks import check_widths, checked_graph, named_splits


class GraphLevel(Level):
    unit, arity, item = "graph", 1, "graph"

    def dataset(self, task: Task, source: Any, where: str) -> Dataset:
        parts = {
            name: [checked_graph(graph, f"{where} ({name}, graph {i})") for i, graph in enumerate(part)]
            for name, part in named_splits(source, "graphs", where).items()
        }
        graphs = [graph for part in parts.values() for graph in part]
        check_widths(graphs, where)
        if any(graph.y is None for graph in graphs):
            raise AuditError(where, "a graph has no label `y`", "Give each graph its label.")
        values = [torch.as_tensor(graph.y).reshape(1, -1) for graph in graphs]
        if len({value.shape for value in values}) > 1:
            raise AuditError(where, "`y` differs in size between graphs", "Give each graph one label.")
        head, y, known = task.head.of_labels(torch.cat(values), len(graphs), where)
        if not known[: len(parts["train"])].all():
            raise AuditError(
                where, "a training graph has a missing or negative label", "Give it a class from 0."
            )
        query = collate(graphs)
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
