"""Node classification: one graph, and a class for each node."""

from typing import Any

import torch
from torch import Tensor

from gnnguard_audit.data.checks import check_nodes, checked_graph, class_labels
from gnnguard_audit.errors import AuditError
from gnnguard_audit.models.builtin.graph import EdgeListGraph
from gnnguard_audit.models.builtin.network import Network
from gnnguard_audit.models.builtin.run import Run
from gnnguard_audit.query import Query
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.tasks.base import Dataset, Labels, Task, as_query, as_rows
from gnnguard_audit.tasks.spaces import Classes


class NodeClassifier(Network):
    def answer(self, run: Run) -> Tensor:
        return run.graph.pick(self.encode(run), 0)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        return self.encode(self.plain(EdgeListGraph(x, edge_index, edge_weight=edge_weight)))


class NodeClassification(Task):
    name = "node-classification"
    unit, arity, item = "node", 1, "node"
    shapes = (
        Architecture(kind="gcn", hidden=64, layers=2, dropout=0.5),
        Architecture(kind="gcn", hidden=32, layers=3, dropout=0.2),
    )
    training = Training(epochs=80, weight_decay=5e-4)
    copies_anywhere = True

    def prepare(self, source: Any, where: str = "data") -> Dataset:
        data = checked_graph(source, where)
        y = class_labels(data.y, len(data.x), where)
        train, val, test = (_mask(data, name, where) for name in ("train_mask", "val_mask", "test_mask"))
        if train is None or not train.any():
            raise AuditError(where, "there is no `train_mask`", "Mark the nodes that the target trained on.")
        if (y[train] < 0).any():
            cause = f"node {int((train & (y < 0)).nonzero()[0])} is in `train_mask` and has no label"
            raise AuditError(where, cause, "Take it out of the mask.")
        if test is None:
            test = ~train if val is None else ~train & ~val

        def labels(mask: Tensor) -> Labels:
            nodes = (mask & (y >= 0)).nonzero()
            return Labels(nodes, y[nodes[:, 0]])

        return Dataset(
            self.on(data),
            data,
            Classes(int(y.max()) + 1),
            as_query(data, torch.arange(len(y))[:, None]),
            labels(train),
            None if val is None else labels(val) or None,
            labels(test) or None,
            "random_x" in data,
        )

    def network(self, architecture: Architecture, features: int, width: int) -> Network:
        return NodeClassifier(architecture, features, width)

    def arguments(self, query: Query) -> dict[str, Tensor]:
        return {"x": self.features(query), "edge_index": query.edge_index, **query.edge_values()}

    def rows(self, query: Query, output: Tensor) -> Tensor:
        return as_rows(output, query.nodes, "node")[query.items[:, 0]]


def _mask(data: Any, name: str, where: str) -> Tensor | None:
    mask, nodes = getattr(data, name, None), len(data.x)
    if mask is None:
        return None
    mask = torch.as_tensor(mask)
    if mask.dim() == 2 and mask.shape[1] > 1:
        cause = f"`{name}` holds {mask.shape[1]} splits"
        raise AuditError(where, cause, f"Keep the one that the target trained on, such as `{name}[:, 0]`.")
    mask = mask.flatten()
    if len(mask) == nodes and ((mask == 0) | (mask == 1)).all():
        return mask.bool()
    if mask.dtype == torch.bool or mask.is_floating_point():
        raise AuditError(where, f"`{name}` is no mask of the {nodes} nodes", "Give one boolean a node.")
    check_nodes(mask, nodes, name, where)
    return torch.zeros(nodes, dtype=torch.bool).index_fill_(0, mask.long(), True)


TASK = NodeClassification()
