"""Finding what a source has labels for: its splits, the type that is predicted, and the labelled rows."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from gnnguard_audit.core.conversion import edges_of, store_of, types_of
from gnnguard_audit.core.dataset import Dataset, Labels
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.heads import Classes
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.task import Task
from gnnguard_audit.tasks.checks import check_nodes, checked_graph, in_store, joined_graphs

SPLITS = ("train", "val", "test")


def rows_dataset(task: Task, source: Any, where: str, edges: bool) -> Dataset:
    """Labels for the nodes, or the edges, of one graph with masks or of each split's graphs."""
    what, several = "edge" if edges else "node", isinstance(source, Mapping)
    parts = (
        checked_splits(source, task, where)
        if several
        else {"train": [checked_graph(source, where, task.carried)]}
    )
    graphs = [graph for part in parts.values() for graph in part]
    kind = labelled_type(graphs[0], task, where, edges)
    query, stores = joined_graphs(graphs, task, where, batch=False), [store_of(g, kind) for g in graphs]
    query = replace(query, schema=replace(query.schema, asked=kind, on_edges=edges))
    where = in_store(where, graphs[0], kind)
    items, values = all_rows(query), [store.get(label_name(store, edges)) for store in stores]
    if values[0] is None and "train_y" in stores[0]:
        remedy = (
            "In `load`, put them into `y`, with -1 for all other nodes, and `train_idx` into `train_mask`."
        )
        raise AuditError(where, "its labels are in `train_y`, and there is no `y`", remedy)
    alike = all(isinstance(y, Tensor) and y.dim() and y.shape[1:] == values[0].shape[1:] for y in values)
    head, y, known = task.head.of_labels(torch.cat(values) if alike else None, len(items), where)
    if several:
        counts = [row_count(store, edges) for store in stores]
        owners = [number for number, part in enumerate(parts.values()) for _ in part]
        split = torch.tensor(owners).repeat_interleave(torch.tensor(counts))
        masks = {name: (split == number) & known for number, name in enumerate(parts)}
        source = {**source, **{n: p[0] if is_graph(source[n]) else p for n, p in parts.items()}}
    else:
        masks, source = split_masks(stores[0], known, what, where, y.dim() > 1), graphs[0]
    train, val, test = (Labels(items, y)[masks[name]] if name in masks else None for name in SPLITS)
    if not train:
        raise AuditError(
            where, f"no training {what} has a label", "Give the labels that the target trained on."
        )
    dataset = Dataset(
        task, source, head, query.asking(items), train, val or None, test or None, "random_x" in graphs[0]
    )
    # Elliptic and DGraphFin give their unlabelled nodes the highest class numbers.
    in_splits = int(dataset.labelled.y.max()) + 1 if isinstance(head, Classes) else 0
    if 1 < in_splits < head.width and not task.every_class:
        return replace(dataset, head=Classes(in_splits), every_class=head.width)
    return dataset


def all_rows(query: Query) -> Tensor:
    """As items, every node or every edge of the type that is predicted."""
    if isinstance(query.schema.asked, str):
        return torch.arange(query.ends[0].start, query.ends[0].stop)[:, None]
    places = torch.arange(query.asked_edges.start, query.asked_edges.stop, device=query.items.device)
    return torch.cat([query.edge_index[:, places].T, places[:, None]], 1)


def labelled_type(data: Any, task: Task, where: str, edges: bool) -> Any:
    """The type whose nodes, or whose edges, have the labels."""
    return asked_type(data, task, ("train_mask", "edge_label" if edges else "y", "y"), where, edges)


def row_count(store: Any, edges: bool) -> int:
    return edges_of(store)["edge_index"].shape[1] if edges else store.num_nodes


def label_name(store: Any, edges: bool) -> str:
    return "edge_label" if edges and "edge_label" in store else "y"


def is_graph(value: Any) -> bool:
    return isinstance(value, Data | HeteroData)


def graphs_of(part: Any) -> list[Any]:
    return [part] if is_graph(part) else list(part)


def checked_splits(source: Any, task: Task, where: str) -> dict[str, list[Any]]:
    return {
        name: [
            checked_graph(graph, f"{where} ({name}, graph {i})", task.carried)
            for i, graph in enumerate(graphs_of(part))
        ]
        for name, part in named_splits(source, "graphs", where).items()
    }


def asked_type(data: Any, task: Task, labels: Sequence[str], where: str, edges: bool = False) -> Any:
    """The node type or edge type that is predicted: the one that the task names, or else the one that has
    the first of `labels` that any has."""
    kinds: Sequence[Any] = types_of(data)[edges]
    key, named = ("edge_type", task.edge_type) if edges else ("node_type", task.node_type)
    if not isinstance(data, HeteroData):
        if task.node_type or task.edge_type:
            remedy = "Remove `node_type` and `edge_type`."
            raise AuditError(where, "it is a `Data`, which has one type of node and of edge", remedy)
        return kinds[0]
    if named:
        found = [kind for kind in kinds if named in (kind, edges and kind[1])]
    else:
        holders = ([kind for kind in kinds if name in data[kind]] for name in labels)
        found = next(filter(None, holders), list(kinds))
    if len(found) == 1:
        return found[0]
    cause = (
        f"it has no {key} {named!r}"
        if not found
        else f"{len(found)} of its types could be the one that is predicted"
    )
    choices = " or ".join(json.dumps(kind) for kind in found or kinds)
    raise AuditError(where, cause, f"Under [data], set `{key}` to {choices}.")


def split_masks(store: Any, known: Tensor, what: str, where: str, partial: bool = False) -> dict[str, Tensor]:
    """The rows of each split that have a label. Without a `test_mask`, all other rows are the test's.

    Where labels are `partial`, training skips the missing ones, so a row in `train_mask` may have none.
    """
    masks = {name: _mask(store, f"{name}_mask", len(known), what, where) for name in SPLITS}
    train, val, test = masks.values()
    if train is None or not train.any():
        raise AuditError(where, "there is no `train_mask`", f"Mark the {what}s that the target trained on.")
    if (train & ~known).any() and not partial:
        cause = f"{what} {int((train & ~known).nonzero()[0])} is in `train_mask` and has no label"
        raise AuditError(where, cause, "Take it out of the mask.")
    if test is None:
        masks["test"] = ~train if val is None else ~train & ~val
    return {name: mask & known for name, mask in masks.items() if mask is not None}


def _mask(store: Any, name: str, rows: int, what: str, where: str) -> Tensor | None:
    if (mask := store.get(name)) is None:
        return None
    mask = torch.as_tensor(mask)
    if mask.dim() == 2 and mask.shape[1] > 1:
        cause = f"`{name}` holds {mask.shape[1]} splits"
        raise AuditError(where, cause, f"Keep the one that the target trained on, such as `{name}[:, 0]`.")
    mask = mask.flatten()
    if len(mask) == rows and ((mask == 0) | (mask == 1)).all():
        return mask.bool()
    if mask.dtype == torch.bool or mask.is_floating_point():
        raise AuditError(
            where, f"`{name}` is no mask of the {rows} {what}s", f"Give one boolean for each {what}."
        )
    check_nodes(mask, rows, name, where, what)
    return torch.zeros(rows, dtype=torch.bool).index_fill_(0, mask.long(), True)


def named_splits(source: Any, what: str, where: str) -> dict[str, Any]:
    """The train, val and test parts of a dict, as far as they are there."""
    remedy = f'Give {{"train": {what}, "val": {what}, "test": {what}}}; "val" is optional.'
    if not isinstance(source, Mapping) or source.get("train") is None:
        got = f"the keys {list(source)}" if isinstance(source, Mapping) else type(source).__name__
        raise AuditError(where, f'expected a dict with "train", and got {got}', remedy)
    if isinstance(source["train"], torch.utils.data.DataLoader):
        remedy = "Give each loader's `dataset`, and make the loaders in `train`."
        raise AuditError(where, "its splits are data loaders", remedy)
    if not len(source["train"]):
        raise AuditError(where, "the training split is empty", remedy)
    parts = {name: source.get(name) for name in SPLITS}
    return {name: part for name, part in parts.items() if part is not None and len(part)}
