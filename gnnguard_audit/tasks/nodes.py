"""The level whose items are the nodes of one graph."""

from typing import Any

import torch
from torch import Tensor

from gnnguard_audit.core.dataset import Dataset, Labels
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.query import Query, as_query
from gnnguard_audit.core.task import Level, Task, as_rows
from gnnguard_audit.tasks.checks import check_nodes, checked_graph


class NodeLevel(Level):
    unit, arity, item = "node", 1, "node"
    copies_anywhere = True

    def dataset(self, task: Task, source: Any, where: str) -> Dataset:
        data = checked_graph(source, where)
        head, y, known = task.head.of_labels(data.y, len(data.x), where)
        train, val, test = (_mask(data, name, where) for name in ("train_mask", "val_mask", "test_mask"))
        if train is None or not train.any():
            raise AuditError(where, "there is no `train_mask`", "Mark the nodes that the target trained on.")
        if (train & ~known).any():
            cause = f"node {int((train & ~known).nonzero()[0])} is in `train_mask` and has no label"
            raise AuditError(where, cause, "Take it out of the mask.")
        if test is None:
            test = ~train if val is None else ~train & ~val

        def labels(mask: Tensor) -> Labels:
            nodes = (mask & known).nonzero()
            return Labels(nodes, y[nodes[:, 0]])

        return Dataset(
            task,
            data,
            head,
            as_query(data, torch.arange(len(y))[:, None]),
            labels(train),
            None if val is None else labels(val) or None,
            labels(test) or None,
            "random_x" in data,
        )

    def arguments(self, query: Query) -> dict[str, Tensor]:
        return query.tensors()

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
