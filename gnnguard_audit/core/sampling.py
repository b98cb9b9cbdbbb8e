"""Asking about a graph that is too large for one forward pass."""

import torch

from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.query import Query

# A layer holds a message for each edge: at a width of 256, this many take 2 GB.
MOST_EDGES = 2_000_000
MOST_ITEMS, LARGE_GRAPH_ITEMS = 200_000, 4096
HOPS, FEWEST_ITEMS = 4, 8


def is_large(query: Query) -> bool:
    return query.edges > MOST_EDGES


def small_part(query: Query, edges: int, rng: torch.Generator) -> Query:
    """A few of the items, with about so many edges around them. It is for trying a model many times."""
    count = max(FEWEST_ITEMS, edges * query.units // max(1, 4 * query.edges))
    part = query.asking(query.items[torch.randperm(len(query.items), generator=rng)[: min(count, 64)]])
    return _around_items(part, edges) if query.edges > edges else part


def within_reach(query: Query, edges: int | None = None) -> Query:
    """The query itself or, if it is large, its items on their own graphs or on their
    neighbourhoods, which are sampled only as far as they must be.

    The sample follows from the query alone, so every model is asked on the same one. A query that
    is asked many times may be held to fewer `edges`.
    """
    edges = edges or MOST_EDGES
    return _around_items(query, edges) if query.edges > edges else query


def _around_items(query: Query, edges: int) -> Query:
    asked = torch.zeros(query.units, dtype=torch.bool).index_fill_(0, query.items[:, :2].flatten(), True)
    if query.batch is not None:
        return query.keep_units(asked)
    (source, target), places = query.edge_index, torch.arange(query.edges)
    kept, reached, frontier = torch.zeros(query.edges, dtype=torch.bool), asked, asked
    if query.schema.on_edges:
        kept[query.items[:, 2]] = True
    rng = generator("neighbourhoods")
    for hop in range(HOPS):
        incoming = places[frontier[target]]
        # Each hop may use half of what is left. If that is too little, every node keeps equally many edges.
        if len(incoming) > (share := (edges - int(kept.sum())) // (1 if hop == HOPS - 1 else 2)):
            incoming = incoming[torch.randperm(len(incoming), generator=rng)]
            owners, order = target[incoming].sort(stable=True)
            rank = torch.empty_like(order).index_put_(
                (order,), torch.arange(len(order)) - torch.searchsorted(owners, owners)
            )
            incoming = incoming[rank.argsort(stable=True)[: max(0, share)]]
        kept[incoming] = True
        frontier = torch.zeros_like(asked).index_fill_(0, source[incoming], True) & ~reached
        reached = reached | frontier
    part = query.keep_edges(kept)
    return part if query.schema.indexed else part.keep_units(reached)
