"""Members of a graph matcher's training set: scored pairs of graphs."""

from typing import Any

import torch
from torch import Tensor

from gnnguard_audit.core.dataset import Dataset, Labels
from gnnguard_audit.tasks.membership.base import Listed, graph_sizes, label_trait


class PairMembership(Listed):
    kind, item, columns = "pair", "graph pair", ("first graph", "second graph")
    meaning = "A member is a pair of graphs whose score was trained on. Either graph may be in other pairs."

    def keys(self, dataset: Dataset, items: Tensor) -> Tensor:
        return super().keys(dataset, items.sort(1).values)

    def named(self, dataset: Dataset, numbers: Tensor) -> tuple[Labels, Tensor]:
        """In either order, so that a graph alone stands for all its pairs."""
        known = self._distinct(dataset, dataset.labelled)
        if numbers.shape[1] == 1:
            return known[torch.isin(known.items, numbers).any(1)], torch.isin(numbers[:, 0], known.items)
        have, asked = self.keys(dataset, known.items), self.keys(dataset, numbers)
        fits = ((numbers >= 0) & (numbers < dataset.graph.units)).all(1) & torch.isin(asked, have)
        return known[torch.isin(have, asked[fits])], fits

    def entries(self, dataset: Dataset) -> list[Any]:
        return [*dataset.source["train"], *(dataset.source["test"] if dataset.test else ())]

    def relabelled(self, entry: Any, y: Tensor) -> Any:
        first, second, score = entry
        return first, second, score.new_full(score.shape, float(y)) if isinstance(score, Tensor) else float(y)

    def traits(self, dataset: Dataset, candidates: Labels) -> dict[str, Tensor]:
        nodes, degree = (values[candidates.items].mean(1) for values in graph_sizes(dataset.graph))
        return {**label_trait(dataset, candidates), "nodes": nodes, "mean degree": degree}
