"""The splits of a script that trains on some nodes or edges of one graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from gnnguard_audit.core.conversion import store_of, types_of
from gnnguard_audit.core.schema import NODE, Kind
from gnnguard_audit.recipes.script.handover import TrainingData, handover_of
from gnnguard_audit.recipes.script.variables import Held, is_column
from gnnguard_audit.recipes.script.watch import SeenTraining
from gnnguard_audit.tasks.labelled import SPLITS, label_name, row_count
from gnnguard_audit.tasks.pair_forms import lists_pairs


def with_used_rows(
    data: Any, graph: Held | None, training: SeenTraining, rows: dict[Any, Tensor]
) -> TrainingData:
    """The training rows are those that the loss used, whatever the graph's own masks say."""
    found: list[tuple[Held, str, str | None]] = [(graph, "graph", None)] if graph else []
    kinds: list[Kind] = [*types_of(data)[0], *types_of(data)[1]]
    for kind in kinds:
        store, edges = store_of(data, kind), not isinstance(kind, str)
        y, count = store.get(label_name(store, edges)), row_count(store, edges)
        if not isinstance(y, Tensor) or y.shape[:1] != (count,) or any(map(lists_pairs, data.edge_stores)):
            continue
        used = next(
            (mask for (key, size), mask in rows.items() if size == count and key in (None, kind)), None
        )
        if used is None or not used.any():
            continue
        columns = [held for held in training.held if is_column(held.value)]
        masks = [(held, mask) for held in columns if (mask := _as_mask(held.value, count)) is not None]
        splits = _splits(store, used, masks)
        for name in (f"{split}_mask" for split in SPLITS):
            del store[name]
        store.update({f"{name}_mask": mask for name, mask in splits.items()})
        found += [(h, "rows", name) for h, mask in masks for name, own in splits.items() if mask.equal(own)]
        found += [(h, "labels", None) for h in columns if _are_labels(h.value, y)]
        return TrainingData(data, handover_of(found, kind))
    return TrainingData(data, handover_of(found, NODE))


def with_masks(data: Any) -> Any:
    """PyG's knowledge graphs list the rows and the labels of each split apart."""
    if isinstance(data, Data) and "y" not in data and "train_y" in data:
        data.y = torch.full((data.num_nodes,), -1)
        for split in (name for name in SPLITS if f"{name}_y" in data):
            data.y[rows := data.pop(f"{split}_idx")] = data.pop(f"{split}_y")
            data[f"{split}_mask"] = _as_mask(rows, data.num_nodes)
    return data


def _are_labels(value: Any, y: Tensor) -> bool:
    return isinstance(value, Tensor) and len(value) == len(y) and value.cpu().flatten().equal(y.flatten())


def _as_mask(value: Any, count: int) -> Tensor | None:
    column = torch.as_tensor(np.asarray(value) if isinstance(value, list) else value).cpu().squeeze()
    if column.dim() != 1 or column.is_floating_point() or not len(column):
        return None
    if column.dtype == torch.bool:
        return column if len(column) == count else None
    if column.min() < 0 or column.max() >= count or len(column.unique()) < len(column):
        return None
    return torch.zeros(count, dtype=torch.bool).index_fill_(0, column.long(), True)


def _splits(store: Any, used: Tensor, masks: Sequence[tuple[Held, Tensor]]) -> dict[str, Tensor]:
    count = len(used)
    own = {name: store[f"{name}_mask"] for name in SPLITS if isinstance(store.get(f"{name}_mask"), Tensor)}
    if (train := own.get("train")) is not None and train.dim() == 2:  # a column for each of several splits
        column = int((train.bool() == used[:, None]).sum(0).argmax())
        own = {name: mask[:, column] if mask.dim() == 2 else mask for name, mask in own.items()}
    stored = [(name, mask) for name, value in own.items() if (mask := _as_mask(value, count)) is not None]
    named = [(held.split, mask) for held, mask in reversed(masks)] + stored
    for mask in (mask for name, mask in named if name == "train"):
        # A regulariser may use every row, and a batch or a class's weight may leave a few out.
        if used.all() or (not (used & ~mask).any() and used.sum() >= 0.9 * mask.sum()):
            used = mask
            break
    splits = {"train": used}
    for split in ("val", "test"):
        if apart := [mask for name, mask in named if name == split and not (mask & used).any()]:
            splits[split] = apart[0]
    return splits
