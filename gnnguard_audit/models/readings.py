"""Other ways to read the same data, where only the target can show which one it was trained on."""

import copy
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor
from torch_geometric.data import Data

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.task import Task
from gnnguard_audit.tasks.checks import as_loaded

EXACT = 2**24  # a float32 holds every whole number below it
Change = Callable[[Tensor], Tensor]


def other_readings(dataset: Dataset) -> Iterator[Dataset]:
    """With whole numbers as integers, which an `Embedding` needs; and with the classes of no split."""
    tasks = [dataset.task, *[replace(dataset.task, every_class=True)] * bool(dataset.every_class)]
    choices = itertools.product(tasks, _changes(dataset, "x"), _changes(dataset, "edge_attr"))
    for task, x, edge_attr in itertools.islice(choices, 1, None):
        chosen = {name: change for name, change in (("x", x), ("edge_attr", edge_attr)) if change}
        yield prepared_again(dataset, task, _changed(as_loaded(dataset.source), chosen, {}))


def prepared_again(dataset: Dataset, task: Task, source: Any) -> Dataset:
    return replace(task.prepare(source), in_order=dataset.in_order, tables=dataset.tables)


def _changes(dataset: Dataset, name: str) -> list[Change | None]:
    values = dataset.graph.tensors().get(name) if dataset.made_real else None
    if values is None or not ((values == values.round()) & (values.abs() < EXACT)).all():
        return [None]
    return [None, Tensor.long, *[_flat] * (values.shape[1:] == (1,))]


def _flat(column: Tensor) -> Tensor:
    return column[:, 0].long()


def _changed(source: Any, changes: Mapping[str, Change], done: dict[int, Data]) -> Any:
    if isinstance(source, Mapping):
        return {name: _changed(part, changes, done) for name, part in source.items()}
    if isinstance(source, list | tuple):
        return type(source)(_changed(part, changes, done) for part in source)
    if not changes or not isinstance(source, Data):
        return source
    if id(source) not in done:  # the pairs of graph matching share their graphs
        done[id(source)] = copy.copy(source).update({n: change(source[n]) for n, change in changes.items()})
    return done[id(source)]
