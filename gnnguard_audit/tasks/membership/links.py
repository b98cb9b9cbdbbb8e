"""Members of a link predictor's training set: true edges, against true edges that were held out."""

import copy
import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.utils import is_undirected

from gnnguard_audit.core.dataset import Dataset, Labels
from gnnguard_audit.core.query import Query, as_query
from gnnguard_audit.tasks.membership.base import MembershipKind, Selection, degrees, store_edges

CHUNK = 8192


class EdgeMembership(MembershipKind):
    kind, item, columns = "edge", "edge", ("first node", "second node")
    meaning = "A member is a true edge that was trained on. A non-member is a true edge that was held out."

    def members(self, dataset: Dataset) -> Labels:
        return self._distinct(dataset, dataset.train[dataset.train.y == 1])

    def non_members(self, dataset: Dataset) -> Labels:
        unseen = super().non_members(dataset)
        return unseen[(unseen.y == 1) & ~self._among(dataset, unseen.items, dataset.graph.edge_index.T)]

    def keys(self, dataset: Dataset, items: Tensor) -> Tensor:
        return super().keys(dataset, items.sort(1).values if _undirected(dataset.graph) else items)

    def graph(self, dataset: Dataset, candidates: Labels) -> Query:
        """It has every candidate, or none: in the training graph an attacker would see the answer."""
        return self._regraphed(dataset, dataset.graph, candidates.items[:0], candidates.items)

    def keeping(self, dataset: Dataset, selection: Selection) -> Dataset:
        kept, withheld, old = selection.kept.items, selection.withheld, dataset.train
        links = old.items[old.y == 1]
        added = kept[~self._among(dataset, kept, links)]
        if len(links) > 1.5 * len(self.keys(dataset, links).unique()):  # each is listed both ways
            added = torch.cat([added, added.flip(1)])
        links = torch.cat([links[~self._among(dataset, links, withheld.items)], added])
        # Any fixed non-links keep their proportion to the links.
        absent = old[old.y == 0]
        absent = absent[torch.arange(min(len(absent), len(absent) * len(links) // int(old.y.sum())))]
        train = Labels.join(Labels(links, torch.ones_like(links[:, 0])), absent)

        def part(data: Any, labels: Labels | None) -> Any:
            data = copy.copy(data)
            store_edges(data, self._regraphed(dataset, as_query(data, kept), withheld.items, kept))
            if labels:
                _store_labels(data, labels)
            return data

        source = dataset.source
        if isinstance(source, Mapping):
            labels = {"train": train, "val": None, "test": withheld}
            parts = {name: part(source[name], labels[name]) for name in labels if source.get(name)}
            source = {**source, **parts}
        else:
            source = part(source, train)
        graph = self._regraphed(dataset, dataset.graph, withheld.items, kept)
        return replace(dataset, source=source, graph=graph, train=train, test=None)

    def traits(self, dataset: Dataset, candidates: Labels) -> dict[str, Tensor]:
        graph = self.graph(dataset, candidates)
        alike = [
            F.cosine_similarity(*graph.features[pairs.T].float()) for pairs in candidates.items.split(CHUNK)
        ]
        return {"degree": degrees(graph)[candidates.items].amin(1), "feature similarity": torch.cat(alike)}

    def _among(self, dataset: Dataset, pairs: Tensor, others: Tensor) -> Tensor:
        return torch.isin(self.keys(dataset, pairs), self.keys(dataset, others))

    def _regraphed(self, dataset: Dataset, graph: Query, dropped: Tensor, kept: Tensor) -> Query:
        """Message passing without some links, and with others if the owner's passes over its links too."""
        graph = graph.keep_edges(~self._among(dataset, graph.edge_index.T, dropped))
        links = dataset.train.items[dataset.train.y == 1]
        if 2 * self._among(dataset, links, dataset.graph.edge_index.T).sum() < len(links):
            return graph
        new = kept[~self._among(dataset, kept, graph.edge_index.T)].T
        return graph.add_edges(torch.cat([new, new.flip(0)], 1) if _undirected(dataset.graph) else new)


@functools.lru_cache(maxsize=2)
def _undirected(graph: Query) -> bool:
    return is_undirected(graph.edge_index, num_nodes=graph.nodes)


def _store_labels(data: Any, labels: Labels) -> None:
    """In whichever of `RandomLinkSplit`'s forms the data has. With neither, its edges are its labels."""
    for prefix, part in (("", labels), ("pos_", labels[labels.y == 1]), ("neg_", labels[labels.y == 0])):
        if f"{prefix}edge_label_index" in data:
            data[f"{prefix}edge_label_index"] = part.items.T.contiguous()
        if (name := f"{prefix}edge_label") in data:
            data[name] = part.y.to(data[name].dtype)
