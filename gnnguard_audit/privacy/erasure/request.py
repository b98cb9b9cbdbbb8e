"""The file of erased items, as the numbers that a `Design` holds."""

from pathlib import Path

import torch

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.data.tables.items import STILL_HELD, read_items
from gnnguard_audit.tasks.membership.base import MembershipKind


def erased_numbers(path: Path, dataset: Dataset, membership: MembershipKind) -> tuple[bytes, ...]:
    if dataset.tables and dataset.graph.batch is not None and dataset.ids is None:
        remedy = "Return the pairs from a `load` function, and name them by their numbers."
        raise AuditError(path, "pairs of graphs that come from tables cannot be named by their ids", remedy)
    columns = membership.columns[: dataset.train.items.shape[1]]
    table, numbers, rows = read_items(path, columns, dataset.ids)
    found = torch.zeros(len(table)).index_add(
        0, torch.tensor(rows), membership.named(dataset, torch.tensor(numbers))[1].float()
    )
    if not found.all():
        raise table.error((found == 0).numpy(), f"it names no {membership.item} of the data", STILL_HELD)
    return tuple(column.tobytes() for column in numbers.T)
