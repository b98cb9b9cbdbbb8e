"""The data that a script was seen to train on, in the form that a `load` function would give it."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.core.schema import NODE
from gnnguard_audit.recipes.observer import is_edge_index
from gnnguard_audit.recipes.script.graph_lists import from_loaders, lists_graphs, plain_copy, read_graphs
from gnnguard_audit.recipes.script.handover import TrainingData, handover_of
from gnnguard_audit.recipes.script.used_rows import with_masks, with_used_rows
from gnnguard_audit.recipes.script.variables import (
    Held,
    is_graph_list,
)
from gnnguard_audit.recipes.script.watch import Loader, SeenTraining
from gnnguard_audit.tasks.labelled import SPLITS, is_graph
from gnnguard_audit.tasks.pair_forms import lists_pairs

LABEL_NAMES = re.compile(r"(.*[._])?(ys?|labels?|targets?)")
NOT_FOUND = "Under [data], name its source, as `load`, `dataset` or `file`."


class DataNotFound(AuditError):
    pass


def training_data(
    training: SeenTraining, loaders: Sequence[Loader], variable: str | None, where: object
) -> TrainingData:
    """`variable` names the graph, where the script holds several."""
    feeding = [loader for loader in training.loaders if loader.gives_graphs]
    listed = [loader for loader in feeding if lists_graphs(loader.dataset)]
    if listed and len(listed[0].dataset) > 1:
        return from_loaders(listed, loaders)
    lists = {
        held.split: held for held in training.held if is_graph_list(held.value) and lists_graphs(held.value)
    }
    graphs = [held for held in training.held if is_graph(held.value) and not isinstance(held.value, Batch)]
    if not feeding and "train" in lists and len(lists["train"].value) > 1:
        parts = {name: lists[name] for name in SPLITS if name in lists}
        return _with({name: read_graphs(held.value) for name, held in parts.items()}, parts, "graphs")
    if variable:
        graphs_named = [held for held in graphs if variable in held.names]
        if not graphs_named:
            raise AuditError(where, f"it has no graph in `{variable}`", _choose(graphs))
        chosen: Held | None = max(graphs_named, key=lambda held: held.is_bound)
    else:
        whole = [loader.dataset[0] if listed else getattr(loader.itself, "data", None) for loader in feeding]
        chosen = _fed_graph(graphs, whole or training.fed, bool(feeding), where)
    if split := _link_split(training, graphs, chosen):
        return _with(
            {name: plain_copy(training.graphs[id(held.value)]) for name, held in split.items()},
            split,
            "graph",
        )
    data = plain_copy(training.graphs[id(chosen.value)]) if chosen else _from_tensors(training, where)
    # The rows of a sampled batch are numbered in another way.
    return with_used_rows(with_masks(data), chosen, training, training.rows if listed or not feeding else {})


def _with(source: dict[str, Any], parts: dict[str, Held], holds: Any) -> TrainingData:
    return TrainingData(source, handover_of([(held, holds, name) for name, held in parts.items()], NODE))


def _tensors(value: Any) -> Iterator[Tensor]:
    parts = (part for store in value.stores for part in store.values()) if is_graph(value) else [value]
    return (part for part in parts if isinstance(part, Tensor))


def _place(tensor: Tensor) -> object:
    return (tensor.data_ptr(), tensor.shape) if tensor.layout == torch.strided else id(tensor)


def _fed_graph(graphs: list[Held], fed: list[Any], sampled: bool, where: object) -> Held | None:
    """The one that holds most of what the model was called with. Of a sampled graph, the largest."""
    places = {_place(tensor) for value in fed for tensor in _tensors(value)}

    def claim(held: Held) -> tuple[int, ...]:
        graph = held.value
        shared = sum(_place(tensor) in places for tensor in _tensors(graph))
        masked = any("train_mask" in store for store in graph.stores)
        size = (graph.num_nodes or 0) if sampled and not places else 0
        return (
            size,
            any(graph is value for value in fed),
            shared,
            held.is_bound,
            held.split == "train",
            masked,
        )

    best = [held for held in graphs if claim(held) == max(map(claim, graphs))]
    if best and not any(claim(best[0])[:3]):  # the script has made new tensors for the model
        nodes = {len(tensor) for value in fed for tensor in _tensors(value) if tensor.dim()}
        best = [held for held in graphs if not nodes or nodes & {s.num_nodes for s in held.value.node_stores}]
    if len({digest(plain_copy(held.value)) for held in best}) > 1:
        raise AuditError(where, "it holds several graphs that its model may be trained on", _choose(best))
    return best[-1] if best else None


def _choose(graphs: Sequence[Held]) -> str:
    lines = " or ".join(dict.fromkeys(f'`variable = "{held.names[0]}"`' for held in graphs))
    return f"Under [data], add {lines}." if lines else NOT_FOUND


def _link_split(training: SeenTraining, graphs: list[Held], fed: Held | None) -> dict[str, Held]:
    """The three graphs that `RandomLinkSplit` makes, by their names or else by their order."""
    parts = [held for held in graphs if any(map(lists_pairs, held.value.edge_stores))]
    named = {held.split: held for held in parts if held.split}
    if fed is not None and any(held is fed for held in parts):
        later = [held for held in parts if held is not fed and not held.split][-2:]
        named = {**dict(zip(SPLITS[-len(later) :], later, strict=False)), **named, "train": fed}
    return (
        {name: named[name] for name in SPLITS if name in named} if "train" in named and len(named) > 1 else {}
    )


def _from_tensors(training: SeenTraining, where: object) -> Data:
    """A script may keep its features, edges and labels in variables of their own."""
    fed = [value for value in training.fed if isinstance(value, Tensor)]
    sparse = next((t for t in fed[1:] if t.layout != torch.strided), None)
    edges = next(filter(is_edge_index, fed), None)
    if len(fed) < 2 or not fed[0].is_floating_point() or (edges is None and sparse is None):
        raise DataNotFound(where, "its model was not seen to be called on a graph of the script's", NOT_FOUND)
    data = Data(x=fed[0].to_dense(), **({"adj_t": sparse} if edges is None else {"edge_index": edges}))
    for values in (t for t in fed[1:] if t.is_floating_point()):
        if edges is not None and values.shape[:1] == edges.shape[1:]:
            data["edge_weight" if values.dim() == 1 else "edge_attr"] = values
    for held in training.held:
        is_named = any(map(LABEL_NAMES.fullmatch, held.names))
        if is_named and isinstance(held.value, Tensor) and len(held.value) == len(data.x):
            data.y = held.value
    return plain_copy(data)
