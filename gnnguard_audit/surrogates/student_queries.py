"""The graphs on which a student queries its teacher."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Generator

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.random_graphs import nearest_neighbours, shadow, synthetic


@dataclass(frozen=True, kw_only=True)
class StudentQueries:
    """`real` is a share of the owner's data, and `rebuilt` the same with edges guessed from the features.

    `shadow` is another graph of the same domain: these edges, with each node's features drawn from the
    nodes around it. `synthetic` is for data-free distillation: random edges, and each feature drawn alone.
    """

    share: float = 1.0
    graph: Literal["real", "rebuilt", "shadow", "synthetic"] = "real"

    def query(self, dataset: Dataset, rng: Generator) -> Query:
        whole = query = dataset.sample
        if self.share < 1 and whole.schema.indexed:  # a node that it never asks about would have no vector
            asked = torch.randperm(len(whole.items), generator=rng)[
                : max(2, round(self.share * len(whole.items)))
            ]
            return whole.asking(whole.items[asked])
        if self.share < 1:
            kept = torch.randperm(whole.units, generator=rng) < max(2, round(self.share * whole.units))
            query = whole.keep_units(kept)
        if self.graph == "rebuilt":
            query = nearest_neighbours(query, rng)
        elif self.graph == "shadow":
            query = shadow(query, rng)
        elif self.graph == "synthetic":
            query = synthetic(query, rng)
        if query is whole:
            return query
        items = dataset.level.sample_items(query, max(2, round(self.share * len(whole.items))), rng)
        if self.graph == "real" and whole.batch is None:
            # The other nodes stay, cut off and never asked: a teacher may have an embedding for each node.
            items[:, :2] = kept.nonzero()[:, 0][items[:, :2]]
            return whole.keep_edges(kept[whole.edge_index].all(0)).asking(items)
        return query.asking(items)
