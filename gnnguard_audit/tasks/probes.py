"""What every member of the line-up, and the suspect, is asked.

The probes follow from the data and the audit's seed alone, so they cannot favour the target.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Generator

from gnnguard_audit.core.dataset import Dataset, Labels
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.random_graphs import mixed_lone_nodes, synthetic, thinned

# Bounds that keep the line-up's memory the same for any size of data.
MOST_ITEMS, MOST_VALUES, MOST_NODES, MOST_LABELLED = 4096, 40_000, 30_000, 1000
# The linear probe has enough lone nodes to determine a hidden layer, however small the data.
LINEAR_ROWS, ENOUGH_GRAPHS = 1024, 512
ANCHORS, FRAGMENT = 8, 5

# GRID is for pairs: many units, each against the same few.
MAIN, LINEAR, GRID = "graph", "linear", "grid"
THINNED, FRAGMENTS, SYNTHETIC = "thinned", "fragments", "synthetic"
RANKED = "ranked"  # asked only of a suspect that gives a top-k list, and the only one that it is asked
# Held-out labelled items, to see that a suspect does the task; training items, which no suspect is sent.
TASK, TRAINED = "task", "trained"


@dataclass(frozen=True)
class Probes:
    seed: int
    real: bool = True  # whether the owner's data may be sent
    skip: tuple[str, ...] = ()  # those that models of the target's architecture cannot answer
    ranked: bytes = b""  # the items of RANKED as int64, which a spare twin chose

    def labels(self, dataset: Dataset, name: str) -> Labels:
        labels = dataset.held_out if name == TASK else dataset.train
        order = torch.randperm(len(labels), generator=generator(name, self.seed))
        return labels[order[: MOST_LABELLED if name == TASK else MOST_ITEMS]]

    def queries(self, dataset: Dataset) -> Mapping[str, Query]:
        rng, level = generator("probes", self.seed), dataset.level
        count = min(MOST_ITEMS, max(256, MOST_VALUES // dataset.head.width))

        def ask(query: Query) -> Query:
            return query.asking(level.sample_items(query, count, rng))

        small = _bounded(dataset.sample, rng)
        small = small if self.real else synthetic(small, rng)
        whole = dataset.sample if self.real else small
        # A student is most like its teacher on what it asked, and a thief would ask these.
        asked = torch.randperm(len(whole.items), generator=rng)[:count].sort().values
        items = whole.items[asked]
        if level.arity == 2:
            items = torch.cat([items, level.sample_items(whole, count - len(items), rng)]).unique(dim=0)
        queries = {
            MAIN: whole.asking(items) if self.real else ask(whole),
            THINNED: ask(thinned(_repeated(small), rng)),
            LINEAR: _linear(dataset, small, rng),
            **{name: dataset.query(self.labels(dataset, name).items) for name in (TASK, TRAINED)},
        }
        if (grid := level.grid(whole, LINEAR_ROWS, ANCHORS, rng)) is not None:
            queries[GRID] = whole.asking(grid)
        elif small.batch is not None and not small.schema.typed:
            queries[FRAGMENTS] = ask(_fragments(small))
        if self.ranked:
            queries[RANKED] = dataset.sample.asking(
                torch.frombuffer(bytearray(self.ranked), dtype=torch.long).view(-1, whole.items.shape[1])
            )
        if self.real:
            queries[SYNTHETIC] = ask(synthetic(_repeated(small), rng))
        return {n: q for n, q in queries.items() if len(q.items) and n not in self.skip}


def _linear(dataset: Dataset, query: Query, rng: Generator) -> Query:
    """With as few edges as can be, so that the answers show the weights and little else."""
    level, schema = dataset.level, query.schema
    if schema.on_edges:
        query = query.keep_edges(level.sample_items(query, LINEAR_ROWS, rng)[:, 2])
    elif schema.indexed or (level.arity == 2 and (schema.typed or schema.relations)):
        query = query.without_edges()
    else:
        return level.linear_probe(mixed_lone_nodes(query, LINEAR_ROWS, rng), rng)
    return query.asking(level.sample_items(query, LINEAR_ROWS, rng))


def _bounded(query: Query, rng: Generator) -> Query:
    if query.nodes <= MOST_NODES or query.schema.indexed:
        return query
    return query.keep_units(
        torch.randperm(query.units, generator=rng) < max(2, query.units * MOST_NODES // query.nodes)
    )


def _repeated(query: Query) -> Query:
    """A few graphs several times over, to be altered in several ways."""
    copies = min(ENOUGH_GRAPHS // query.units, MOST_NODES // query.nodes)
    if query.batch is None or copies < 2:
        return query
    return query.take_graphs(torch.arange(query.units).repeat(copies))


def _fragments(query: Query) -> Query:
    """The graphs cut into small ones. Pooling over a large graph averages away what sets a model apart."""
    groups = query.peer_groups
    place = torch.arange(query.nodes) - torch.searchsorted(groups, groups)
    batch = (place % FRAGMENT == 0).cumsum(0) - 1
    return query.keep_edges(batch[query.edge_index[0]] == batch[query.edge_index[1]]).with_batch(batch)
