"""A training set whose size the audit chose may leave a last batch of one, which the owner never had.

`BatchNorm` refuses such a batch, and `squeeze` drops its axis.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError


def without_lone_batch[T](train_on: Callable[[Dataset], T], dataset: Dataset, seed: int) -> T:
    """If training fails on a list of graphs or pairs, it runs once more with one of them twice."""
    try:
        return train_on(dataset)
    except AuditError as error:
        listed = dataset.source.get("train") if isinstance(dataset.source, Mapping) else None
        if isinstance(listed, list) and isinstance(error.__cause__, ValueError | RuntimeError | IndexError):
            longer = [*listed, listed[seed % len(listed)]]
            with suppress(AuditError):
                return train_on(replace(dataset, source={**dataset.source, "train": longer}))
        raise
