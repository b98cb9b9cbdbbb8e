"""Choosing one of a data set's stored splits, or drawing one where it has none."""

import copy
import random
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import RandomLinkSplit

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import generator, seeded
from gnnguard_audit.core.task import Task
from gnnguard_audit.tasks.checks import checked_graph

SPLITS = ("train", "val", "test")
MASKS = tuple(f"{name}_mask" for name in SPLITS)


def with_split(loaded: Any, task: Task, number: int | None, public: bool, where: str) -> Any:
    """`number` is the spec's `split`: which stored split to take, or else the seed of a drawn one."""
    many = isinstance(loaded, list | tuple | torch.utils.data.Dataset)
    if task.level.unit == "node" and many and len(loaded) == 1:
        loaded, many = loaded[0], False
    if task.level.unit == "graph" and isinstance(loaded, Data):
        raise AuditError(where, f"it is one graph, and {task.name} needs many", "Check `task`.")
    if task.level.unit == "node" and many and (task.level.arity == 1 or len(loaded) != len(SPLITS)):
        raise AuditError(where, f"it is {len(loaded):,} graphs, and {task.name} needs one", "Check `task`.")
    if task.level.unit == "graph" and many:
        return {
            name: [loaded[i] for i in part.tolist()]
            for name, part in _drawn(len(loaded), number, public, where).items()
        }
    if task.level.unit == "node" and not many and not isinstance(loaded, Mapping):
        checked = checked_graph(loaded, where)
        if task.level.arity == 1:
            return _with_masks(copy.copy(loaded), task, len(checked.x), number, public, where)
        if "edge_label_index" not in loaded and "pos_edge_label_index" not in loaded:
            return loaded if number is None else _link_split(loaded, number)
    if number and not public:
        raise AuditError(where, "it has one split of its own", "Remove `split`.")
    return loaded


def draw_split(count: int, seed: int) -> dict[str, Tensor]:
    """Ascending positions: 60% to train on, 20% to validate on and 20% to test on."""
    order = torch.randperm(count, generator=generator("split", seed))
    parts = order.tensor_split([round(0.6 * count), round(0.8 * count)])
    return {name: part.sort().values for name, part in zip(SPLITS, parts, strict=True)}


def _drawn(count: int, number: int | None, public: bool, where: str) -> dict[str, Tensor]:
    if number is None and not public:
        remedy = (
            "Give the split that the target trained on: a `split` column, `train_mask`, or a dict of train,"
            " val and test. To draw a new one, add `split = 0` under [data]."
        )
        raise AuditError(where, "it does not say which items were trained on", remedy)
    return draw_split(count, number or 0)


def _with_masks(data: Data, task: Task, nodes: int, number: int | None, public: bool, where: str) -> Data:
    if "train_mask" not in data:
        labelled = task.head.of_labels(data.y, nodes, where)[2].nonzero()[:, 0]
        for name, part in _drawn(len(labelled), number, public, where).items():
            data[f"{name}_mask"] = torch.zeros(nodes, dtype=torch.bool).index_fill_(0, labelled[part], True)
        return data
    masks = {name: torch.as_tensor(data[name]) for name in MASKS if name in data}
    stored = {name: m if len(m) == nodes else m.T for name, m in masks.items() if m.dim() == 2}
    count = min((mask.shape[1] for mask in stored.values()), default=1)
    if (number is None and count > 1) or (number or 0) >= count:
        remedy = f"Under [data], set `split` to the one that the target trained on, from 0 to {count - 1}."
        raise AuditError(where, f"it has {count} stored split{'s' * (count > 1)}", remedy)
    for name, mask in stored.items():
        data[name] = mask[:, number or 0].contiguous()
    return data


def _link_split(data: Data, seed: int) -> dict[str, Data]:
    split = RandomLinkSplit(0.05, 0.1, data.is_undirected(), add_negative_train_samples=False)
    state = random.getstate()
    random.seed(seed)  # PyG draws the negative pairs with it
    try:
        with seeded(seed):
            return dict(zip(SPLITS, split(data), strict=True))
    finally:
        random.setstate(state)
