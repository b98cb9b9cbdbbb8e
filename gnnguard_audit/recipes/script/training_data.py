"""The data that a script was seen to train on, in the form that a `load` function would give it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData

from gnnguard_audit.core.conversion import store_of, types_of
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.core.schema import NODE, Kind
from gnnguard_audit.recipes.observer import is_edge_index
from gnnguard_audit.recipes.script.handover import Handover, Variable
from gnnguard_audit.recipes.script.loaders import Site
from gnnguard_audit.recipes.script.variables import Held, is_column, is_graph_list, split_named
from gnnguard_audit.recipes.script.watch import Loader, SeenTraining
from gnnguard_audit.tasks.labelled import SPLITS, is_graph, label_name, row_count
from gnnguard_audit.tasks.pair_forms import lists_pairs
from gnnguard_audit.usercode.generators import generators_at

LABEL_NAMES = re.compile(r"(.*[._])?(ys?|labels?|targets?)")
NOT_FOUND = "Under [data], name its source, as `load`, `dataset` or `file`."


class DataNotFound(AuditError):
    pass


@dataclass(frozen=True)
class TrainingData:
    source: Any
    handover: Handover
    obstacle: str = ""  # why the script cannot be given other data


def training_data(
    training: SeenTraining, loaders: Sequence[Loader], variable: str | None, where: object
) -> TrainingData:
    """`variable` names the graph, where the script holds several."""
    feeding = [loader for loader in training.loaders if loader.gives_graphs]
    listed = [loader for loader in feeding if _lists_graphs(loader.dataset)]
    if listed and len(listed[0].dataset) > 1:
        return _from_loaders(listed, loaders)
    lists = {
        held.split: held for held in training.held if is_graph_list(held.value) and _lists_graphs(held.value)
    }
    graphs = [held for held in training.held if is_graph(held.value) and not isinstance(held.value, Batch)]
    if not feeding and "train" in lists and len(lists["train"].value) > 1:
        parts = {name: lists[name] for name in SPLITS if name in lists}
        return _with({name: _graphs(held.value) for name, held in parts.items()}, parts, "graphs")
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
            {name: _plain(training.graphs[id(held.value)]) for name, held in split.items()}, split, "graph"
        )
    data = _plain(training.graphs[id(chosen.value)]) if chosen else _from_tensors(training, where)
    # The rows of a sampled batch are numbered in another way.
    return _one_graph(_with_masks(data), chosen, training, training.rows if listed or not feeding else {})


def _with(source: dict[str, Any], parts: dict[str, Held], holds: Any) -> TrainingData:
    return TrainingData(source, _handover([(held, holds, name) for name, held in parts.items()], NODE))


def _lists_graphs(dataset: Any) -> bool:
    """Or pairs of graphs, each with its score."""
    unindexed = isinstance(dataset, torch.utils.data.IterableDataset | torch.utils.data.DataLoader)
    if unindexed or not isinstance(dataset, Sized) or not len(dataset):
        return False
    first = next(iter(_graphs(dataset, [0])))
    return is_graph(first[0] if isinstance(first, tuple | list) and first else first)


def _plain(item: Any) -> Any:
    """On the CPU, apart from any larger tensor, and without any class of the script's own."""
    if isinstance(item, tuple | list):
        return tuple(map(_plain, item))
    if not is_graph(item):
        return item
    plain = HeteroData() if isinstance(item, HeteroData) else Data()
    for store in item.stores:
        for name, value in store.items():
            if isinstance(value, Tensor) or type(value).__module__ in ("builtins", "numpy"):
                own = value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else value
                (plain if store._key is None else plain[store._key])[name] = own
    return plain


def _graphs(dataset: Any, rows: Any = None, seed: int = 0) -> list[Any]:
    with generators_at(seed):
        return [_plain(dataset[int(row)]) for row in (range(len(dataset)) if rows is None else rows)]


def _from_loaders(feeding: Sequence[Loader], loaders: Sequence[Loader]) -> TrainingData:
    """A loader's split is told by its graphs, then by the code that makes it, and then by its order."""
    contents: dict[tuple[int, int], tuple[list[Any], list[str]]] = {}

    def content(loader: Loader) -> tuple[list[Any], list[str]]:
        rows = getattr(loader.sampler, "indices", None)
        if (key := (id(loader.dataset), id(rows))) not in contents:
            graphs = _graphs(loader.dataset, rows)
            contents[key] = graphs, [digest(graph) for graph in graphs]
        return contents[key]

    train, trained, members = feeding[0], list[Any](), set[str]()
    for loader in feeding:
        trained += [graph for graph, key in zip(*content(loader), strict=True) if key not in members]
        members.update(content(loader)[1])
    others: dict[frozenset[str], list[Loader]] = defaultdict(list)
    splits: dict[Loader, str] = {}
    for loader in (each for each in loaders if _lists_graphs(each.dataset)):
        if (own := frozenset(content(loader)[1])) == members:
            splits[loader] = "train"
        elif not own <= members:
            others[own].append(loader)
    source, free = {"train": trained}, ["val", "test"]
    named = {own: next(filter(None, map(split_named, group[0].code)), None) for own, group in others.items()}
    latest_first = list(reversed(others))
    for own in sorted(latest_first, key=lambda own: (named[own] is None, members < own)):
        if not free or (named[own] not in free and named[own] is not None):
            continue
        free.remove(name := named[own] or free[-1])
        graphs = zip(*content(others[own][0]), strict=True)
        source[name] = [graph for graph, key in graphs if not (members < own and key in members)]
        splits |= dict.fromkeys(others[own], name) if not members < own else {}
    by_site: dict[Site, list[str | None]] = defaultdict(list)
    for loader in loaders:
        by_site[loader.site].append(splits.get(loader))
    sites = tuple(
        (site, tuple(names if len(set(names)) > 1 else names[:1])) for site, names in by_site.items()
    )
    few = range(min(8, len(train.dataset)))
    if any(splits.get(loader) != "train" for loader in feeding):
        obstacle = "it trains on several loaders, with other graphs in each"
    elif digest(_graphs(train.dataset, few)) != digest(_graphs(train.dataset, few, seed=1)):
        obstacle = "its data set changes each graph at random as it is read"
    elif train.sampler is not None and not hasattr(train.sampler, "indices"):
        obstacle = f"its loader draws by a {type(train.sampler).__name__}, which is made for one training set"
    else:
        obstacle = ""
    ordered = {name: source[name] for name in SPLITS if name in source}
    return TrainingData(ordered, Handover(loaders=sites), obstacle)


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
    if len({digest(_plain(held.value)) for held in best}) > 1:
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


def _with_masks(data: Any) -> Any:
    """PyG's knowledge graphs list the rows and the labels of each split apart."""
    if isinstance(data, Data) and "y" not in data and "train_y" in data:
        data.y = torch.full((data.num_nodes,), -1)
        for split in (name for name in SPLITS if f"{name}_y" in data):
            data.y[rows := data.pop(f"{split}_idx")] = data.pop(f"{split}_y")
            data[f"{split}_mask"] = _as_mask(rows, data.num_nodes)
    return data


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
    return _plain(data)


def _one_graph(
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
        return TrainingData(data, _handover(found, kind))
    return TrainingData(data, _handover(found, NODE))


def _handover(found: Sequence[tuple[Held, Any, str | None]], kind: Any) -> Handover:
    stages = ((each, holds, split) for held, holds, split in found for each in (held.earlier, held) if each)
    variables = (Variable(held.line, held.route, holds, split) for held, holds, split in stages if held.line)
    return Handover(tuple(variables), labelled=kind)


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
