"""What a model is asked, in one form for every task."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from gnnguard_audit.core.graph import EDGE_VALUES, Graph, plain_stores
from gnnguard_audit.core.schema import EDGE, NODE, Schema

GONE = -1  # in place of the number of an asked edge that an edit has removed


@dataclass(frozen=True, eq=False)
class Query(Graph):
    """A graph and the items to answer for. An item is a row of units: one for a node or a graph, and two for
    a link or a pair of graphs. A third number is a link's relation or an edge's place, as the schema says."""

    items: Tensor  # [items, 1 to 3]

    @staticmethod
    def plain(
        x: Tensor, edge_index: Tensor, items: Tensor, batch: Tensor | None = None, **more: Tensor | None
    ) -> Query:
        return Query(plain_stores(x=x, edge_index=edge_index, batch=batch, **more), items)

    def asking(self, items: Tensor) -> Self:
        return replace(self, items=items)

    def keep_edges(self, keep: Tensor) -> Self:
        kept = super().keep_edges(keep)
        if not self.schema.on_edges:
            return kept
        index = keep.nonzero()[:, 0] if keep.dtype == torch.bool else keep
        return kept.asking(self._on(index[self.edge_stores[index].argsort(stable=True)], self.items))

    def with_edges(self, edge_index: Tensor, types: Tensor | None = None) -> Self:
        other = super().with_edges(edge_index, types)
        return other.asking(self._on(edge_index[0, :0], self.items)) if self.schema.on_edges else other

    def keep_units(self, keep: Tensor) -> Self:
        """With the items that lie wholly inside the part."""
        items = self.items[keep[self.items[:, :2]].all(1)]
        if self.schema.on_edges:
            items = self._on(keep[self.edge_index].all(0).nonzero()[:, 0], items)
        part = super().keep_units(keep).asking(_with_units(items, keep.cumsum(0) - 1))
        if split := self.schema.first_target:
            return replace(part, schema=replace(self.schema, first_target=int(keep[:split].sum())))
        return part

    def renumbered(self, order: Tensor) -> Self:
        items = _with_units(self.items, order.argsort()) if self.batch is None else self.items
        return super().renumbered(order).asking(items)

    def take_graphs(self, graphs: Tensor) -> Self:
        """It asks for each of them."""
        return super().take_graphs(graphs).asking(torch.arange(len(graphs), device=graphs.device)[:, None])

    def mapped(self, change: Callable[[Tensor], Tensor]) -> Self:
        return super().mapped(change).asking(change(self.items))

    def untyped(self) -> Query:
        """A heterogeneous query as `to_homogeneous` would give it, for a model that was trained on that."""
        order = torch.arange(self.nodes) if self.batch is None else self.batch.argsort(stable=True)
        place, old = order.argsort(), self.schema
        edges = [self.attributes(kind) for kind in old.edge_types]
        shared = [
            name
            for name, first in edges[0].items()
            if name in EDGE_VALUES
            and all(name in own and own[name].shape[1:] == first.shape[1:] for own in edges)
        ]
        stores = plain_stores(
            x=self.features[order],
            node_type=self.node_types[order],
            batch=None if self.batch is None else self.batch[order],
            edge_index=place[self.edge_index],
            edge_type=self.edge_stores,
            **{name: torch.cat([store[name] for store in edges]) for name in shared},
        )
        asked = NODE if isinstance(old.asked, str) else EDGE
        schema = Schema(asked=asked, indexed=old.indexed, on_edges=old.on_edges, constants=old.constants)
        return Query(stores, self.items, schema=schema)

    def _on(self, edges: Tensor, items: Tensor) -> Tensor:
        """The items, in a graph that has just these edges in this order."""
        place = torch.full((self.edges + 1,), GONE).index_put_((edges,), torch.arange(len(edges)))
        return torch.cat([items[:, :2], place[items[:, 2:]]], 1)


def _with_units(items: Tensor, numbers: Tensor) -> Tensor:
    return torch.cat([numbers[items[:, :2]], items[:, 2:]], 1)
