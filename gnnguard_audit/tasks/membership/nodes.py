"""Members of a node classifier's training set: labels, or whole nodes."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gnnguard_audit.core.dataset import Dataset, Labels
from gnnguard_audit.core.query import Query
from gnnguard_audit.tasks.membership.base import MembershipKind, Selection, degrees, label_trait, store_edges


class LabelMembership(MembershipKind):
    kind, item, columns, on_nodes = "label", "node", ("node",), True
    meaning = "A member is a node whose label was trained on. Every node is in the graph either way."

    def keeping(self, dataset: Dataset, selection: Selection) -> Dataset:
        data, withheld = copy.copy(dataset.source), selection.withheld
        train, hidden = _mask(dataset, selection.kept), _mask(dataset, withheld)
        y = data.y.flatten().index_put((withheld.items[:, 0],), withheld.y.to(data.y.dtype))
        data.y = y.view(data.y.shape)
        test = (_mask(dataset, dataset.test) | hidden) & ~train
        _store_masks(
            data, dataset, train, _mask(dataset, dataset.val) & ~hidden, test if test.any() else train
        )
        val = dataset.val and dataset.val[~hidden[dataset.val.items[:, 0]]]
        return replace(dataset, source=data, train=selection.kept, val=val or None, test=None)

    def traits(self, dataset: Dataset, candidates: Labels) -> dict[str, Tensor]:
        nodes = candidates.items[:, 0]
        traits = {**label_trait(dataset, candidates), "degree": degrees(dataset.graph)[nodes]}
        if dataset.head.has_classes:
            traits["local homophily"] = torch.div(*_like_neighbours(dataset))[nodes]
        return traits

    def points(self, dataset: Dataset) -> Tensor:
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


class NodeMembership(LabelMembership):
    kind = "node"
    meaning = "A member is a node that was in the training graph, with its features, edges and label."

    def keeping(self, dataset: Dataset, selection: Selection) -> Dataset:
        train = _mask(dataset, selection.kept)
        val = _mask(dataset, dataset.val) & ~_mask(dataset, selection.withheld)
        present = train | val
        data = dataset.source.subgraph(present)
        # A script that prints its test accuracy would divide by the size of an empty mask.
        _store_masks(data, dataset, train[present], val[present], (val if val.any() else train)[present])
        number = present.cumsum(0) - 1

        def renumbered(labels: Labels) -> Labels:
            return Labels(number[labels.items], labels.y)[present[labels.items[:, 0]]]

        return replace(
            dataset,
            source=data,
            graph=dataset.graph.keep_units(present),
            train=renumbered(selection.kept),
            val=(dataset.val and renumbered(dataset.val)) or None,
            test=None,
        )


def _like_neighbours(dataset: Dataset) -> tuple[Tensor, Tensor]:
    """[nodes]: each node's edges, in or out, to another node of its class, and to any labelled one."""
    graph, labelled = dataset.graph, dataset.labelled
    y = torch.full((graph.nodes,), -1).index_put((labelled.items[:, 0],), labelled.y)
    edges = graph.edge_index[
        :, (y[graph.edge_index] >= 0).all(0) & (graph.edge_index[0] != graph.edge_index[1])
    ]
    alike = edges[:, y[edges[0]] == y[edges[1]]]
    return alike.flatten().bincount(minlength=graph.nodes), edges.flatten().bincount(minlength=graph.nodes)


def _mask(dataset: Dataset, labels: Labels | None) -> Tensor:
    mask = torch.zeros(dataset.graph.nodes, dtype=torch.bool)
    return mask.index_fill_(0, labels.items[:, 0], True) if labels else mask


def _store_masks(data: Any, dataset: Dataset, *masks: Tensor) -> None:
    """Each mask that the owner's data has, in the form that it has there: flags, or node numbers."""
    for name, mask in zip(("train_mask", "val_mask", "test_mask"), masks, strict=True):
        if dataset.source.get(name) is not None:
            old = torch.as_tensor(dataset.source[name])
            flags = old.numel() == dataset.graph.nodes and old.max() <= 1
            data[name] = (mask if flags else mask.nonzero()[:, 0]).to(old.dtype).view(-1, *old.shape[1:])
