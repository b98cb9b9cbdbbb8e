"""Who is linked to whom in one graph, and how a model's answers may show it."""

from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from gnnguard_audit.core.dataset import Dataset, Labels
from gnnguard_audit.core.query import Query
from gnnguard_audit.tasks.links import link_keys

TINY, CHUNK = 1e-9, 8192


def pair_keys(pairs: Tensor, graph: Query) -> Tensor:
    """One number for two nodes, whichever comes first."""
    return link_keys(pairs[:, :2].sort(1).values, graph)


def feature_similarity(pairs: Tensor, graph: Query) -> Tensor | None:
    """[pairs] cosines of the two nodes' features, where both are of one type and have some."""
    if graph.schema.indexed or graph.ends[0] != graph.ends[1]:
        return None
    return torch.cat(
        [F.cosine_similarity(*graph.features[part.T].float()) for part in pairs[:, :2].split(CHUNK)]
    )


def without_pairs(graph: Query, keys: Tensor) -> Query:
    """With no edge between these nodes, in either direction or of any type."""
    return graph.keep_edges(~torch.isin(pair_keys(graph.edge_index.T, graph), keys))


@dataclass(frozen=True, eq=False)
class Ties:
    """The pairs of nodes that an outsider would like to find, in a model that answers for single nodes.

    A tie is an edge between two such nodes, or a path between them through a node of another type.
    """

    attack: ClassVar[str] = "the likeness of two nodes' outputs"

    dataset: Dataset
    links: Tensor  # the `pair_keys` of the edges that ties are made of
    pairs: Tensor  # [ties, 2 or 3]. Messages pass from the second node to the first
    steps: Tensor  # [ties, 2] places in `links`. A tie of one edge has it twice
    relations: dict[str, range]  # the ties of each relation. A plain graph's has no name

    @staticmethod
    def of_nodes(dataset: Dataset, rng: Generator) -> Ties:
        """Of each relation that leads to the answered nodes. A model may leak one and ignore the others."""
        graph, schema = dataset.graph, dataset.graph.schema
        none = torch.zeros(0, 2, dtype=torch.long)
        pairs, keys, relations, start = [none], [none], dict[str, range](), 0
        for kind in (kind for kind in schema.edge_types if kind[2] == schema.asked):
            span = graph.edges_of(kind)
            edges = graph.edge_index[:, span.start : span.stop].flip(0).T
            own, edges = _distinct(edges[edges[:, 0] != edges[:, 1]], graph)
            steps = torch.arange(len(own))[:, None].expand(-1, 2)
            if kind[0] != schema.asked:  # each edge of a node is paired with its next, in a random order
                order = torch.randperm(len(edges), generator=rng)
                order = order[edges[order, 1].argsort(stable=True)]
                steps = torch.stack([order[:-1], order[1:]], 1)[edges[order[:-1], 1] == edges[order[1:], 1]]
                edges = edges[steps, 0]
            if not any(own[steps].equal(known) for known in keys):  # as a reverse relation would be
                relations[" ".join(kind) * schema.typed] = range(start, start := start + len(edges))
                pairs.append(edges)
                keys.append(own[steps])
        links, places = torch.cat(keys).unique(return_inverse=True)
        return Ties(dataset, links, torch.cat(pairs), places, relations)

    @property
    def direct(self) -> Tensor:
        """[ties]: whether each is one edge."""
        return self.steps[:, 0] == self.steps[:, 1]

    def strangers(self, count: int, rng: Generator) -> Tensor:
        """Up to so many random pairs that are no ties."""
        graph = self.dataset.graph
        pairs = torch.randint(graph.ends[0].start, graph.ends[0].stop, (count, 2), generator=rng)
        tied = torch.isin(pair_keys(pairs, graph), pair_keys(self.pairs, graph))
        return pairs[~tied & (pairs[:, 0] != pairs[:, 1])]

    def items(self, pairs: Tensor) -> Tensor:
        """What a model is asked about these pairs: first an item for each one's first node."""
        return pairs.T.reshape(-1, 1)

    def likeness(self, logits: Tensor) -> Tensor:
        """[pairs, measures] from the answers to `items`. The first measure is the usual one of link stealing
        (He et al., 2021): the correlation of the two outputs, or their closeness if they are too short."""
        first, second = logits.double().chunk(2)
        soft = [self.dataset.head.soft(own) for own in (first, second)]
        distances = [(soft[0] - soft[1]).norm(dim=1), (first - second).norm(dim=1)]
        if logits.shape[1] > 2:
            one, other = (own - own.mean(1, keepdim=True) for own in soft)
            distances = [_angle(one, other), _angle(first, second), *distances]
        # Two confident answers are close whether their nodes are linked or not.
        sizes = torch.stack([first.norm(dim=1), second.norm(dim=1)], 1).sort(1).values
        return -(torch.cat([torch.stack(distances, 1), sizes], 1) + TINY).log()


class LinkTies(Ties):
    """In a model that scores pairs, a tie is a link that was trained on."""

    attack = "the score of the pair"

    @staticmethod
    def of_links(dataset: Dataset, links: Labels) -> LinkTies:
        keys, pairs = _distinct(links.items, dataset.graph)
        return LinkTies(
            dataset, keys, pairs, torch.arange(len(keys))[:, None].expand(-1, 2), {"": range(len(keys))}
        )

    def strangers(self, count: int, rng: Generator) -> Tensor:
        some = self.pairs[torch.randint(len(self.pairs), (count,), generator=rng)]
        draw = self.dataset.level.draw(Labels(some, torch.ones(count, dtype=torch.long)), self.dataset.graph)
        assert draw is not None
        pairs, _, absent = draw(rng)
        return pairs[(absent > 0) & ~torch.isin(pair_keys(pairs, self.dataset.graph), self.links)]

    def items(self, pairs: Tensor) -> Tensor:
        return pairs

    def likeness(self, logits: Tensor) -> Tensor:
        return logits.double()


def _distinct(pairs: Tensor, graph: Query) -> tuple[Tensor, Tensor]:
    """The keys, and a pair for each."""
    keys, places = pair_keys(pairs, graph).unique(return_inverse=True)
    first = torch.full_like(keys, len(pairs)).scatter_reduce_(0, places, torch.arange(len(pairs)), "amin")
    return keys, pairs[first]


def _angle(first: Tensor, second: Tensor) -> Tensor:
    return (1 - F.cosine_similarity(first, second)).clamp(min=0)
