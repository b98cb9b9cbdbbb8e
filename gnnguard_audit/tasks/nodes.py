"""The level whose items are nodes: those of one graph, or of several that are asked as one."""

from typing import Any

from torch import Tensor

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.task import Level, Task, as_rows
from gnnguard_audit.tasks.labelled import rows_dataset


class NodeLevel(Level):
    unit, arity, item = "node", 1, "node"
    copies_anywhere = True

    def dataset(self, task: Task, source: Any, where: str) -> Dataset:
        return rows_dataset(task, source, where, edges=False)

    def arguments(self, query: Query) -> dict[str, Tensor]:
        return query.tensors()

    def rows(self, query: Query, output: Tensor) -> Tensor:
        nodes = query.ends[0]
        return as_rows(output, len(nodes), "node")[query.items[:, 0] - nodes.start]

    def whole_rows(self, query: Query) -> int:
        return len(query.ends[0])
