"""Splitting and padding a query to the sizes that a file takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from gnnguard_audit.core.query import Query

SPARE = 2
MAX_PIECES = 2_000


class TooLarge(Exception):
    """The query has no part that fits, or is of a kind that cannot be padded."""


@dataclass(frozen=True)
class Layout:
    """The sizes of one call; None is any."""

    nodes: int | None = None
    edges: int | None = None
    items: int | None = None  # node pairs, or graphs
    most_nodes: int | None = None
    spare: bool = False  # always pad a little: exporters assume that no axis has size 0 or 1

    def holds(self, nodes: int, edges: int, graphs: int | None = None, loops: bool = False) -> bool:
        """With `loops`, padding edges need no node of their own."""
        if nodes > (self.nodes or self.most_nodes or nodes) or edges > (self.edges or edges):
            return False
        needed = int(edges < (self.edges or 0) and not loops)
        if graphs is not None and self.items and self.items > 1:
            padded = needed or self.spare or nodes < (self.nodes or 0)
            if graphs + bool(padded) > self.items:  # the padding is a graph of its own
                return False
            needed = self.items - graphs
        return self.nodes is None or nodes + needed <= self.nodes

    def __str__(self) -> str:
        sizes = {"nodes": self.nodes or self.most_nodes, "edges": self.edges, "items": self.items}
        return ", ".join(f"{size:,} {name}" for name, size in sizes.items() if size) + " a call"


@dataclass(frozen=True)
class Padded:
    query: Query
    real: Tensor  # [nodes], false for padding
    items: int  # the first so many are real
    changed: bool


# The positions of some of a query's items, and the graphs that answer them: one for each side.
Piece = tuple[Tensor, list[Query]]


def pieces(query: Query, layouts: Sequence[Layout]) -> Iterator[Piece]:
    if query.batch is not None:
        yield from _packed(query, layouts)
        return
    layout = layouts[0]
    for count, (places, part) in enumerate(_parts(query, torch.arange(len(query.items)), layout)):
        if count > MAX_PIECES:
            raise TooLarge
        for chunk in torch.arange(len(places)).split(layout.items or len(places)):
            yield places[chunk], [part.asking(part.items[chunk])]


def pad(query: Query, layout: Layout, second: bool) -> Padded:
    """Padding nodes have edges among themselves alone, which message passing cannot tell from none.

    The `second` way gives them other features and, in a single graph, the first places. Its answers
    differ where the model lets padding in: by a graph-wide norm, by pooling, or by a baked-in graph.
    """
    nodes, edges, count = query.nodes, query.edges, len(query.items)
    more_edges = layout.edges - edges if layout.edges else SPARE * layout.spare
    more_items = layout.items - count if layout.items else SPARE * layout.spare
    least = max(int(more_edges > 0), SPARE * layout.spare, 0 if query.batch is None else more_items)
    more_nodes = layout.nodes - nodes if layout.nodes else least
    if not (more_nodes or more_edges) and (query.batch is None or not more_items):
        repeats = query.items[-1 if second else 0].expand(more_items * (query.items.shape[1] > 1), -1)
        return Padded(
            query.asking(torch.cat([query.items, repeats])),
            torch.ones(nodes, dtype=torch.bool),
            count,
            bool(more_items),
        )
    if not query.simple:
        raise TooLarge
    shift = more_nodes if second and query.batch is None else 0

    features = query.features
    filler = features.amax(0).clamp(min=1) if second else torch.zeros_like(features[0])
    order = (features, filler.expand(more_nodes, -1))
    x = torch.cat(order[::-1] if shift else order) if more_nodes else features
    real = (torch.arange(len(x)) < nodes).roll(shift)
    # With no node to spare they are self-loops of real nodes, which GCN and GAT layers drop.
    hosts = (~real).nonzero()[:, 0] if more_nodes else torch.arange(nodes)[int(second) % nodes :: 2]
    added = hosts[torch.arange(more_edges) % len(hosts)].expand(2, -1)
    padded = query.with_tensors(x=x, edge_index=query.edge_index + shift).add_edges(added)
    if query.batch is None:
        repeats = query.items[-1 if second else 0].expand(more_items * (query.items.shape[1] - 1), -1)
        padded = padded.asking(torch.cat([query.items, repeats]) + shift)
    else:
        graphs = (count + torch.arange(more_nodes)).clamp(
            max=count + more_items - bool(layout.items or more_items)
        )
        padded = padded.with_batch(torch.cat([query.batch, graphs]))
    return Padded(padded, real, count, bool(more_nodes or more_edges or more_items))


def _packed(query: Query, layouts: Sequence[Layout]) -> Iterator[Piece]:
    """As many graphs, or pairs of graphs, in each call as it holds."""
    assert query.batch is not None
    owners = (query.batch, query.batch[query.edge_index[0]])
    sizes = torch.stack([owner.bincount(minlength=query.units) for owner in owners], 1)[query.items]
    totals = torch.cat([torch.zeros_like(sizes[:1]), sizes.cumsum(0)]).numpy()  # [items + 1, sides, 2]

    def holds(start: int, end: int) -> bool:
        sides = zip(layouts, (totals[end] - totals[start]).tolist(), strict=True)
        return all(layout.holds(n, e, end - start, layout.items == 1) for layout, (n, e) in sides)

    most = min(layout.items or len(sizes) for layout in layouts)
    runs, start = [], 0
    while start < len(sizes):
        end = min(start + most, len(sizes))
        if not holds(start, end):
            end = start
            while end < len(sizes) and holds(start, end + 1):
                end += 1
        if end == start:
            raise TooLarge
        runs.append(torch.arange(start, end))
        start = end
    # One pass over the whole query for each side; a call then takes a slice.
    sides = [query.take_graphs(query.items[:, side]) for side in range(len(layouts))]
    for run in runs:
        first, last = int(run[0]), int(run[-1]) + 1
        yield run, [_slice(side, first, last, totals[[first, last], i]) for i, side in enumerate(sides)]


def _slice(graphs: Query, first: int, last: int, bounds: np.ndarray) -> Query:
    assert graphs.batch is not None
    (low, start), (high, end) = bounds.tolist()
    if not graphs.simple:
        return graphs.take_graphs(torch.arange(first, last))
    part = graphs.keep_edges(torch.arange(start, end))
    nodes = {"x": graphs.features[low:high], "batch": graphs.batch[low:high] - first}
    return part.with_tensors(**nodes, edge_index=part.edge_index - low).asking(graphs.items[: last - first])


def _parts(query: Query, places: Tensor, layout: Layout) -> Iterator[tuple[Tensor, Query]]:
    """Parts of one graph that fit, made of whole components so that no answer changes."""
    size = (query.nodes, query.edges)
    if layout.holds(*size):
        yield places, query
        return
    links = sparse.coo_array((np.ones(size[1]), tuple(query.edge_index.numpy())), (query.nodes, query.nodes))
    count, component = connected_components(links, directed=False)
    # An item touches at most `arity` of these groups, so it can do without one of them.
    groups = query.items.shape[1] + 1
    if count >= groups and query.simple and not query.schema.indexed:
        rank = torch.from_numpy(np.bincount(component).argsort(stable=True).argsort()[component])
        group = rank % groups
        left = torch.ones(len(places), dtype=torch.bool)
        for spared in range(groups):
            answered = left & (group[query.items] != spared).all(1)
            left &= ~answered
            if answered.any():
                part = query.asking(query.items[answered]).keep_units(group != spared)
                yield from _parts(part, places[answered], layout)
    elif layout.holds(*size, loops=True):
        yield places, query
    else:
        raise TooLarge
