"""Members that are rows of a store: the labels of nodes or of edges, or whole nodes."""

import copy
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Generator, Tensor
from torch_geometric.data import Batch

from gnnguard_audit.core.conversion import store_edges, store_of
from gnnguard_audit.core.dataset import Dataset, Labels
from gnnguard_audit.core.query import Query
from gnnguard_audit.tasks.labelled import SPLITS, graphs_of, is_graph, label_name, row_count
from gnnguard_audit.tasks.membership.base import MembershipKind, Selection, degrees, edit_edges, label_trait
from gnnguard_audit.tasks.membership.ties import Ties, without_pairs


class LabelMembership(MembershipKind):
    kind, item, on_nodes = "label", "label", True
    columns: ClassVar[tuple[str, ...]] = ("node",)
    meaning = "A member is a node whose label was trained on. Every node is in the graph either way."

    def keeping(self, dataset: Dataset, selection: Selection) -> Dataset:
        data, withheld = copy.copy(dataset.source), selection.withheld
        store = store_of(data, dataset.graph.schema.asked)
        train, hidden = _mask(dataset, selection.kept), _mask(dataset, withheld)
        _store_labels(store, dataset, _rows(dataset, selection.changed), selection.changed.y)
        test = (_mask(dataset, dataset.test) | hidden) & ~train
        _store_masks(
            store, dataset, train, _mask(dataset, dataset.val) & ~hidden, test if test.any() else train
        )
        val = dataset.val and dataset.val[~hidden[_rows(dataset, dataset.val)]]
        return replace(dataset, source=data, train=selection.kept, val=val or None, test=None)

    def ties(self, dataset: Dataset, members: Labels, rng: Generator) -> Ties | None:
        return Ties.of_nodes(dataset, rng) if self.on_nodes else None

    def without_links(self, dataset: Dataset, selection: Selection, keys: Tensor) -> Dataset:
        edit_edges(data := copy.copy(dataset.source), dataset, lambda graph: without_pairs(graph, keys))
        return self.keeping(
            replace(dataset, source=data, graph=without_pairs(dataset.graph, keys)), selection
        )

    def numbers(self, dataset: Dataset, items: Tensor) -> Tensor:
        return items - dataset.graph.items[0]

    def traits(self, dataset: Dataset, candidates: Labels) -> dict[str, Tensor]:
        nodes = candidates.items[:, 0]
        traits = {**label_trait(dataset, candidates), "degree": degrees(dataset.graph)[nodes]}
        if dataset.head.has_classes:
            traits["local homophily"] = torch.div(*_like_neighbours(dataset))[nodes]
        return traits

    def points(self, dataset: Dataset) -> Tensor | None:
        return dataset.graph.features

    def homophily(self, dataset: Dataset) -> float | None:
        if not dataset.head.has_classes:
            return None
        alike, known = (int(counts.sum()) for counts in _like_neighbours(dataset))
        return alike / known if known else None

    def with_graph(self, dataset: Dataset, graph: Query) -> Dataset:
        data = copy.copy(dataset.source)
        store_edges(data, graph)
        return replace(dataset, source=data, graph=graph)

    def _labelled(self, dataset: Dataset) -> Labels:
        """With the rows that are in no split."""
        if not is_graph(dataset.source):
            return dataset.labelled
        store, items = store_of(dataset.source, dataset.graph.schema.asked), dataset.graph.items
        y = store[label_name(store, dataset.graph.schema.on_edges)]
        _, y, known = dataset.task.head.of_labels(y, len(items), "data")
        return Labels(items, y)[
            known & (y < dataset.head.width) if dataset.head.has_classes and y.dim() == 1 else known
        ]


class NodeMembership(LabelMembership):
    kind, item = "node", "node"
    meaning = "A member is a node that was in the training graph, with its features, edges and label."

    def keeping(self, dataset: Dataset, selection: Selection) -> Dataset:
        graph, train = dataset.graph, _mask(dataset, selection.kept)
        val = _mask(dataset, dataset.val) & ~_mask(dataset, selection.withheld)
        own = train | val
        data, labels = copy.copy(dataset.source), selection.changed
        _store_labels(store_of(data, graph.schema.asked), dataset, _rows(dataset, labels), labels.y)
        data = _part(data, dataset, own)
        # A script that prints its test accuracy would divide by the size of an empty mask.
        masks = train[own], val[own], (val if val.any() else train)[own]
        _store_masks(store_of(data, graph.schema.asked), dataset, *masks)
        present = torch.ones(graph.nodes, dtype=torch.bool).index_put_((graph.items[:, 0],), own)
        number = present.cumsum(0) - 1

        def renumbered(labels: Labels) -> Labels:
            return Labels(number[labels.items], labels.y)[present[labels.items[:, 0]]]

        return replace(
            dataset,
            source=data,
            graph=graph.keep_units(present),
            train=renumbered(selection.kept),
            val=(dataset.val and renumbered(dataset.val)) or None,
            test=None,
        )


class NodesOfGraphs(LabelMembership):
    """Where whole graphs are trained on, a node is withheld by taking it out of its graph."""

    kind, item, on_nodes = "node", "node", False
    meaning = "A member is a node of a training graph, with its features, edges and label."

    def keeping(self, dataset: Dataset, selection: Selection) -> Dataset:
        source, labels, start = dataset.source, selection.changed, 0
        masks = {"train": _mask(dataset, selection.kept), "test": _mask(dataset, selection.withheld)}
        rows, parts = _rows(dataset, labels), {name: list[Any]() for name in masks}
        for graph in (g for name in SPLITS if source.get(name) is not None for g in graphs_of(source[name])):
            store = store_of(graph := copy.copy(graph), dataset.graph.schema.asked)
            count = row_count(store, dataset.graph.schema.on_edges)
            own = (rows >= start) & (rows < start + count)
            _store_labels(store, dataset, rows[own] - start, labels.y[own])
            for name, mask in masks.items():
                if mask[start : start + count].any():
                    parts[name].append(_part(graph, dataset, mask[start : start + count]))
            start += count
        changed = {n: _one(part) if is_graph(source.get(n)) else part for n, part in parts.items() if part}
        return replace(dataset, source={**source, **changed}, train=selection.kept, test=None)


class _OfEdges(LabelMembership):
    item, columns, on_nodes = "edge label", ("first node", "second node", "edge"), False

    def keys(self, dataset: Dataset, items: Tensor) -> Tensor:
        return items[:, 2]

    def numbers(self, dataset: Dataset, items: Tensor) -> Tensor:
        graph = dataset.graph
        return items - torch.tensor([graph.ends[0].start, graph.ends[1].start, graph.items[0, 2]])

    def traits(self, dataset: Dataset, candidates: Labels) -> dict[str, Tensor]:
        degree = degrees(dataset.graph)[candidates.items[:, :2]].amin(1)
        return {**label_trait(dataset, candidates), "degree": degree}

    def points(self, dataset: Dataset) -> None:
        return None

    def homophily(self, dataset: Dataset) -> None:
        return None


class EdgeLabelMembership(_OfEdges):
    meaning = "A member is an edge whose label was trained on. Every edge is in the graph either way."


class EdgesOfGraphs(_OfEdges, NodesOfGraphs):
    kind, item = "edge", "edge"
    meaning = "A member is an edge of a training graph, with its attributes and its label."


def _like_neighbours(dataset: Dataset) -> tuple[Tensor, Tensor]:
    """[nodes]: each node's edges, in or out, to another node of its class, and to any labelled one."""
    graph, labelled = dataset.graph, dataset.labelled
    y = torch.full((graph.nodes,), -1).index_put((labelled.items[:, 0],), labelled.y)
    edges = graph.edge_index[
        :, (y[graph.edge_index] >= 0).all(0) & (graph.edge_index[0] != graph.edge_index[1])
    ]
    alike = edges[:, y[edges[0]] == y[edges[1]]]
    return alike.flatten().bincount(minlength=graph.nodes), edges.flatten().bincount(minlength=graph.nodes)


def _rows(dataset: Dataset, labels: Labels) -> Tensor:
    """In the store that is predicted, all of whose rows `dataset.graph` asks for."""
    return labels.items[:, -1] - dataset.graph.items[0, -1]


def _mask(dataset: Dataset, labels: Labels | None) -> Tensor:
    mask = torch.zeros(len(dataset.graph.items), dtype=torch.bool)
    return mask.index_fill_(0, _rows(dataset, labels), True) if labels else mask


def _part(data: Any, dataset: Dataset, keep: Tensor) -> Any:
    """With only some rows of the store that is predicted."""
    schema = dataset.graph.schema
    cut = data.edge_subgraph if schema.on_edges else data.subgraph
    return cut({schema.asked: keep} if schema.typed else keep)


def _one(graphs: list[Any]) -> Any:
    return graphs[0] if len(graphs) == 1 else Batch.from_data_list(graphs)


def _store_labels(store: Any, dataset: Dataset, rows: Tensor, y: Tensor) -> None:
    old = store[name := label_name(store, dataset.graph.schema.on_edges)]
    store[name] = old.reshape(-1, *y.shape[1:]).index_put((rows,), y.to(old.dtype)).view(old.shape)


def _store_masks(store: Any, dataset: Dataset, *masks: Tensor) -> None:
    """Each mask that the owner's data has, in the form that it has there: flags, or row numbers."""
    given = store_of(dataset.source, dataset.graph.schema.asked)
    for name, mask in zip(("train_mask", "val_mask", "test_mask"), masks, strict=True):
        if given.get(name) is not None:
            old = torch.as_tensor(given[name])
            flags = old.numel() == len(dataset.graph.items) and old.max() <= 1
            store[name] = (mask if flags else mask.nonzero()[:, 0]).to(old.dtype).view(-1, *old.shape[1:])
