"""What a model is asked, in one form for every task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from gnnguard_audit.core.graph import EDGE_VALUES, Graph, plain_stores


@dataclass(frozen=True, eq=False)
class Query(Graph):
    """A graph and the items to answer for. An item is a row of units: one for a node or a graph, and two for
    a link or a pair of graphs."""

    items: Tensor  # [items, 1 or 2]

    @staticmethod
    def plain(
        x: Tensor, edge_index: Tensor, items: Tensor, batch: Tensor | None = None, **more: Tensor | None
    ) -> "Query":
        return Query(plain_stores(x=x, edge_index=edge_index, batch=batch, **more), items)

    def asking(self, items: Tensor) -> Self:
        return replace(self, items=items)

    def keep_units(self, keep: Tensor) -> Self:
        """With the items that lie wholly inside the part."""
        return super().keep_units(keep).asking((keep.cumsum(0) - 1)[self.items[keep[self.items].all(1)]])

    def renumbered(self, order: Tensor) -> Self:
        items = order.argsort()[self.items] if self.batch is None else self.items
        return super().renumbered(order).asking(items)

    def take_graphs(self, graphs: Tensor) -> Self:
        """It asks for each of them."""
        return super().take_graphs(graphs).asking(torch.arange(len(graphs), device=graphs.device)[:, None])

    def mapped(self, change: Callable[[Tensor], Tensor]) -> Self:
        return super().mapped(change).asking(change(self.items))


def as_query(data: Any, items: Tensor) -> Query:
    """One PyG graph, in single precision."""
    values = {name: getattr(data, name, None) for name in EDGE_VALUES}
    return Query.plain(data.x, data.edge_index.long(), items, **values).mapped(_single)


def collate(graphs: Sequence[Any]) -> Query:
    """PyG graphs as one query that asks for each of them, in single precision."""
    sizes = torch.tensor([len(graph.x) for graph in graphs])
    starts = (sizes.cumsum(0) - sizes).tolist()
    values = {
        name: torch.cat([getattr(graph, name) for graph in graphs])
        for name in EDGE_VALUES
        if all(getattr(graph, name, None) is not None for graph in graphs)
    }
    return Query.plain(
        torch.cat([graph.x for graph in graphs]),
        torch.cat([g.edge_index.long() + s for g, s in zip(graphs, starts, strict=True)], 1),
        torch.arange(len(graphs))[:, None],
        torch.repeat_interleave(sizes),
        **values,
    ).mapped(_single)


def _single(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor
