"""Choosing one of a data set's stored splits, or drawing one where it has none."""

import copy
import random
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.transforms import RandomLinkSplit

from gnnguard_audit.core.conversion import store_of
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import generator, seeded
from gnnguard_audit.core.task import Task
from gnnguard_audit.tasks.checks import checked_graph
from gnnguard_audit.tasks.labelled import SPLITS, asked_type, is_graph, label_name, labelled_type, row_count
from gnnguard_audit.tasks.pair_forms import lists_pairs, masks_edges

MASKS = tuple(f"{name}_mask" for name in SPLITS)


def with_split(loaded: Any, task: Task, number: int | None, public: bool, where: str) -> Any:
    """`number` is the spec's `split`: which stored split to take, or else the seed of a drawn one."""
    many, level = isinstance(loaded, list | tuple | torch.utils.data.Dataset), task.level
    if level.unit == "node" and many and len(loaded) == 1:
        loaded, many = loaded[0], False
    if level.unit == "graph" and is_graph(loaded):
        raise AuditError(where, f"it is one graph, and {task.name} needs many", "Check `task`.")
    if many and (level.unit == "graph" or (level.arity == 1 and all(_labels_nodes(g) for g in loaded))):
        return {
            name: [loaded[i] for i in part.tolist()]
            for name, part in _drawn(len(loaded), number, public, where).items()
        }
    if many and (level.arity == 1 or len(loaded) != len(SPLITS)):
        raise AuditError(where, f"it is {len(loaded):,} graphs, and {task.name} needs one", "Check `task`.")
    if level.unit == "node" and not many and not isinstance(loaded, Mapping):
        checked, edges = checked_graph(loaded, where, task.carried), level.arity == 2
        listed = any(map(lists_pairs, checked.edge_stores))
        if not edges or (level.item == "edge" and not listed):
            kind = labelled_type(checked, task, where, edges)
            rows = row_count(store_of(checked, kind), edges)
            _add_masks(store_of(loaded := copy.copy(loaded), kind), task, rows, number, public, where)
            return loaded
        if not listed and not any(map(masks_edges, checked.edge_stores)):
            return loaded if number is None else _link_split(loaded, task, number, where)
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


def _labels_nodes(graph: Any) -> bool:
    stores = graph.node_stores if is_graph(graph) else ()
    return any(
        isinstance(y := store.get("y"), Tensor) and y.shape[:1] == (store.num_nodes,) for store in stores
    )


def _add_masks(data: Any, task: Task, nodes: int, number: int | None, public: bool, where: str) -> None:
    if "train_mask" not in data:
        y = data.get(label_name(data, task.level.arity == 2))
        labelled = task.head.of_labels(y, nodes, where)[2].nonzero()[:, 0]
        for name, part in _drawn(len(labelled), number, public, where).items():
            data[f"{name}_mask"] = torch.zeros(nodes, dtype=torch.bool).index_fill_(0, labelled[part], True)
        return
    masks = {name: torch.as_tensor(data[name]) for name in MASKS if name in data}
    stored = {name: m if len(m) == nodes else m.T for name, m in masks.items() if m.dim() == 2}
    count = min((mask.shape[1] for mask in stored.values()), default=1)
    if (number is None and count > 1) or (number or 0) >= count:
        remedy = f"Under [data], set `split` to the one that the target trained on, from 0 to {count - 1}."
        raise AuditError(where, f"it has {count} stored split{'s' * (count > 1)}", remedy)
    for name, mask in stored.items():
        data[name] = mask[:, number or 0].contiguous()


def _link_split(data: Any, task: Task, seed: int, where: str) -> dict[str, Any]:
    types: dict[str, Any] = {}
    if isinstance(data, HeteroData):
        kind = asked_type(data, task, (), where, edges=True)
        back = data[kind].edge_index.flip(0).unique(dim=1)
        reverse = (
            k
            for k in data.edge_types
            if k != kind and k[::2] == kind[::-2] and data[k].edge_index.unique(dim=1).equal(back)
        )
        types = {"edge_types": kind, "rev_edge_types": next(reverse, None)}
    undirected = (data[types["edge_types"]] if types else data).is_undirected()
    split = RandomLinkSplit(0.05, 0.1, undirected, add_negative_train_samples=False, **types)
    state = random.getstate()
    random.seed(seed)  # PyG draws the negative pairs with it
    try:
        with seeded(seed):
            return dict(zip(SPLITS, split(data), strict=True))
    finally:
        random.setstate(state)
