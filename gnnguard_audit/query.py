"""What a model is asked, in one form for every task."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor

EDGE_VALUES = ("edge_attr", "edge_weight")


@dataclass(frozen=True, eq=False)
class Query:
    """A graph, or a batch of graphs, and the items to answer for.

    An item is a row of *units*: graphs where there is a `batch`, else nodes. It has one unit in
    classification, and two for a link or a match.
    """

    x: Tensor  # [nodes, features]
    edge_index: Tensor  # [2, edges]
    items: Tensor  # [items, 1 or 2]
    batch: Tensor | None = None  # [nodes], ascending
    edge_attr: Tensor | None = None
    edge_weight: Tensor | None = None

    @property
    def nodes(self) -> int:
        return len(self.x)

    @property
    def units(self) -> int:
        return self.nodes if self.batch is None else int(self.batch[-1]) + 1

    def edge_values(self) -> dict[str, Tensor]:
        return {name: value for name in EDGE_VALUES if (value := getattr(self, name)) is not None}

    def tensors(self) -> dict[str, Tensor]:
        """The keyword arguments that rebuild this query."""
        return {f.name: value for f in fields(self) if (value := getattr(self, f.name)) is not None}

    def to(self, device: torch.device | str) -> "Query":
        return Query(**{name: value.to(device) for name, value in self.tensors().items()})

    def asking(self, items: Tensor) -> "Query":
        return replace(self, items=items)

    def keep_edges(self, keep: Tensor) -> "Query":
        """Only the edges that a mask or an index selects, in the index's order."""
        values = {name: value[keep] for name, value in self.edge_values().items()}
        return replace(self, edge_index=self.edge_index[:, keep], **values)

    def with_edges(self, edge_index: Tensor) -> "Query":
        """Other edges. Any edge attributes take the median of the present ones."""
        values = {
            name: (value.median(0).values if len(value) else value.new_ones(value.shape[1:]))
            .expand(edge_index.shape[1], *value.shape[1:])
            .contiguous()
            for name, value in self.edge_values().items()
        }
        return replace(self, edge_index=edge_index, **values)

    def keep_units(self, keep: Tensor) -> "Query":
        """The part on the units of a mask, renumbered, with the items that lie wholly inside it."""
        unit = keep.cumsum(0) - 1
        nodes = keep if self.batch is None else keep[self.batch]
        inside = self.keep_edges(nodes[self.edge_index].all(0))
        return replace(
            inside,
            x=self.x[nodes],
            edge_index=(nodes.cumsum(0) - 1)[inside.edge_index],
            items=unit[self.items[keep[self.items].all(1)]],
            batch=None if self.batch is None else unit[self.batch[nodes]],
        )

    def take_graphs(self, graphs: Tensor) -> "Query":
        """A batch of these graphs, in this order and with any repeats, that asks for each."""
        assert self.batch is not None
        by_graph = self.keep_edges(self.batch[self.edge_index[0]].argsort(stable=True))
        nodes, batch = _runs(self.batch, graphs, self.units)
        edges, edge_batch = _runs(self.batch[by_graph.edge_index[0]], graphs, self.units)
        position = torch.arange(len(graphs), device=graphs.device)
        shift = torch.searchsorted(batch, position) - torch.searchsorted(self.batch, graphs.contiguous())
        taken = by_graph.keep_edges(edges)
        edge_index = taken.edge_index + shift[edge_batch]
        return replace(taken, x=self.x[nodes], edge_index=edge_index, items=position[:, None], batch=batch)


def collate(graphs: Sequence[Any]) -> Query:
    """PyG graphs as one query that asks for each of them."""
    sizes = torch.tensor([len(graph.x) for graph in graphs])
    starts = (sizes.cumsum(0) - sizes).tolist()
    values = {
        name: torch.cat([getattr(graph, name) for graph in graphs])
        for name in EDGE_VALUES
        if all(getattr(graph, name, None) is not None for graph in graphs)
    }
    return Query(
        x=torch.cat([graph.x for graph in graphs]),
        edge_index=torch.cat([g.edge_index.long() + s for g, s in zip(graphs, starts, strict=True)], 1),
        items=torch.arange(len(graphs))[:, None],
        batch=torch.repeat_interleave(sizes),
        **values,
    )


def one_an_edge(values: Tensor | None) -> Tensor | None:
    """[edges], if the values can be weights."""
    return values.flatten() if values is not None and values.shape[1:] in ((), (1,)) else None


def _runs(owner: Tensor, wanted: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The positions in ascending `owner` of each wanted value, and which entry of `wanted` each serves."""
    sizes = torch.bincount(owner, minlength=count)
    lengths = sizes[wanted]
    run = torch.repeat_interleave(lengths)
    shift = (sizes.cumsum(0) - sizes)[wanted] - (lengths.cumsum(0) - lengths)
    return torch.arange(len(run), device=owner.device) + shift[run], run
