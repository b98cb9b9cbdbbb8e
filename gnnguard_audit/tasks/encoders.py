"""The level of an encoder with no labels. An item is a pair of nodes, and its answer their likeness.

No two runs of an encoder share their axes, and a thief may choose any width or rotation. The angle between
two embeddings, seen from the mean of all, changes with none of that.
"""

from collections.abc import Mapping
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.task import Task, as_rows
from gnnguard_audit.tasks.labelled import is_graph
from gnnguard_audit.tasks.links import LinkLevel

SHARPNESS = 3.0  # the logit of two embeddings that point the same way


class EncoderLevel(LinkLevel):
    item = "embedding pair"

    def dataset(self, task: Task, source: Any, where: str) -> Dataset:
        if isinstance(source, Mapping) and source.get("train") is not None and not is_graph(source["train"]):
            remedy = "Give the one graph that it trained on, or the splits of its links."
            raise AuditError(where, "encoders of several graphs are not supported", remedy)
        return super().dataset(task, source, where)

    def arguments(self, query: Query) -> dict[str, Tensor]:
        return query.tensors()

    def lists_pairs(self, query: Query) -> bool:
        return False

    def rows(self, query: Query, output: Tensor) -> Tensor:
        units = directions(as_rows(output, query.nodes, "node").float())
        return (units[query.items[:, 0]] * units[query.items[:, 1]]).sum(1, keepdim=True)


def directions(embeddings: Tensor) -> Tensor:
    """[..., nodes, width] vectors whose dot products are the answers."""
    return F.normalize(embeddings - embeddings.mean(-2, keepdim=True), dim=-1) * SHARPNESS**0.5
