"""Graph classification: many graphs, and a class for each."""

from typing import Any

import torch
from torch import Tensor, nn

from gnnguard_audit.data.checks import check_widths, checked_graph, class_labels, named_splits
from gnnguard_audit.errors import AuditError
from gnnguard_audit.models.builtin.graph import EdgeListGraph
from gnnguard_audit.models.builtin.pooling import PooledNetwork
from gnnguard_audit.models.builtin.run import Run
from gnnguard_audit.query import Query, collate
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.tasks.base import Dataset, Labels, Task, standard
from gnnguard_audit.tasks.spaces import Classes


class GraphClassifier(PooledNetwork):
    def __init__(self, architecture: Architecture, features: int, width: int) -> None:
        super().__init__(architecture, features)
        self.head = nn.Linear(architecture.hidden, width)

    def classify(self, run: Run) -> Tensor:
        return run.linear(self.head, self.pool.read(run, self.encode(run, relu=True)))

    def answer(self, run: Run) -> Tensor:
        return run.graph.pick(self.classify(run), 0)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        batch: Tensor,
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        return self.classify(self.plain(EdgeListGraph(x, edge_index, batch, edge_weight=edge_weight)))


class GraphClassification(Task):
    name = "graph-classification"
    unit, arity, item = "graph", 1, "graph"
    shapes = (
        Architecture(kind="gcn", hidden=32, layers=3),
        Architecture(kind="gcn", hidden=32, layers=2, pooling="diff"),
    )
    training = Training(epochs=80)

    def prepare(self, source: Any, where: str = "data") -> Dataset:
        parts = {
            name: [checked_graph(graph, f"{where} ({name}, graph {i})") for i, graph in enumerate(part)]
            for name, part in named_splits(source, "graphs", where).items()
        }
        graphs = [graph for part in parts.values() for graph in part]
        check_widths(graphs, where)
        if any(graph.y is None for graph in graphs):
            raise AuditError(where, "a graph has no label `y`", "Give each graph its class number.")
        values = [torch.as_tensor(graph.y).reshape(1, -1) for graph in graphs]
        if len({value.shape for value in values}) > 1:
            raise AuditError(where, "`y` differs in size between graphs", "Give each graph one class number.")
        y = class_labels(torch.cat(values), len(graphs), where)
        if (y[: len(parts["train"])] < 0).any():
            raise AuditError(where, "a training graph has a negative label", "Number the classes from 0.")
        query = standard(collate(graphs))
        numbers = torch.arange(len(graphs)).split([len(part) for part in parts.values()])
        labels = {
            name: Labels(query.items, y)[index[y[index] >= 0]]
            for name, index in zip(parts, numbers, strict=True)
        }
        random = "random_x" in graphs[0]
        return Dataset(
            self.on(graphs[0]),
            {**source, **parts} if random else dict(source),
            Classes(int(y.max()) + 1),
            query,
            labels["train"],
            labels.get("val") or None,
            labels.get("test") or None,
            random,
        )

    def network(self, architecture: Architecture, features: int, width: int) -> GraphClassifier:
        return GraphClassifier(architecture, features, width)

    def arguments(self, query: Query) -> dict[str, Tensor]:
        return batch_arguments(self, query, 0)


def batch_arguments(task: Task, query: Query, side: int) -> dict[str, Tensor]:
    """One side of the items as a batch of graphs."""
    graphs = query.take_graphs(query.items[:, side])
    assert graphs.batch is not None
    x = task.features(graphs)
    return {"x": x, "edge_index": graphs.edge_index, "batch": graphs.batch, **graphs.edge_values()}


TASK = GraphClassification()
