"""Asking a recommender, or a knowledge graph's model, that gives only a ranked list of its top k."""

import torch
from torch import Generator, Tensor

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.model import Model
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.task import as_rows
from gnnguard_audit.tasks.links import LinkLevel, link_keys, links_of, pairs_of

LISTS, CANDIDATES = 256, 32
MOST_RANKED, PAIRS_A_CALL = 4096, 131_072


def can_rank(dataset: Dataset) -> bool:
    graph = dataset.graph
    return dataset.level.item == "node pair" and bool(
        graph.schema.relations or graph.ends[0] != graph.ends[1]
    )


class RankingLevel(LinkLevel):
    """A model gets each user, or each head with its relation, once, and returns [lists, k] ids, best first.

    A pair's answer is then 1 over its place in its list, or 0 if it is not there.
    """

    item = "ranking"

    def arguments(self, query: Query) -> dict[str, Tensor]:
        arguments = super().arguments(query.asking(_lists(query.items)[0]))
        sources = arguments.pop("edge_label_index")[0]
        return arguments | {"pair_source": sources}

    def lists_pairs(self, query: Query) -> bool:
        return False

    def whole_rows(self, query: Query) -> int:
        return len(_lists(query.items)[0])

    def rows(self, query: Query, output: Tensor) -> Tensor:
        asked, own = _lists(query.items)
        ids = as_rows(output, len(asked), "list")
        if (ids != ids.round()).any() or ids.max() >= query.nodes:
            raise ValueError("its lists hold numbers that are not the ids of nodes")
        listed = ids[own] == pairs_of(query.items, query).ends[1, :, None]
        return (listed / torch.arange(1, ids.shape[1] + 1, device=ids.device)).amax(1, keepdim=True)


def ranked_items(dataset: Dataset, model: Model, rng: Generator) -> Tensor:
    """For some users, or heads with a relation, the CANDIDATES new links that the model ranks highest.

    Most pairs are in no list, so only these tell one list from another.
    """
    graph = dataset.sample
    known = links_of(graph)
    asked = _lists(known if len(known) else graph.items)[0]
    asked = asked[torch.randperm(len(asked), generator=rng)[:LISTS]]
    ends = graph.ends[1]
    popularity = known[:, 1].bincount(minlength=ends.stop)[ends.start :]
    targets = popularity.argsort(descending=True, stable=True)[:MOST_RANKED] + ends.start
    items = asked.repeat_interleave(len(targets), 0)
    items[:, 1] = targets.repeat(len(asked))
    answers = torch.cat([model.ask(graph.asking(part)) for part in items.split(PAIRS_A_CALL)])
    scores = dataset.head.logits(answers, dataset.own_output or dataset.head.output_of(answers))[:, 0]
    scores = scores.masked_fill(torch.isin(link_keys(items, graph), link_keys(known, graph)), -torch.inf)
    best = scores.view(len(asked), -1).argsort(descending=True, stable=True)
    best = best[:, torch.arange(CANDIDATES) % len(targets)]
    return items.view(len(asked), len(targets), -1)[torch.arange(len(asked))[:, None], best].flatten(0, 1)


def as_places(scores: Tensor) -> Tensor:
    """[..., items, 1] scores of `ranked_items`, as gains that fall with each one's place among its list's
    candidates. Those that tie, as all that a list leaves out do, share their gains."""
    rows = scores[..., 0].unflatten(-1, (-1, CANDIDATES))
    better = (rows[..., None, :] > rows[..., None]).sum(-1)
    equal = (rows[..., None, :] == rows[..., None]).sum(-1)
    gains = torch.cat([torch.zeros(1), (1 / torch.arange(2.0, CANDIDATES + 2).sqrt()).cumsum(0)])
    return ((gains[better + equal] - gains[better]) / equal).flatten(-2)[..., None]


def _lists(items: Tensor) -> tuple[Tensor, Tensor]:
    """One item for each list, with 0 for its target, and the list that each item belongs to."""
    return items.index_fill(1, torch.tensor(1, device=items.device), 0).unique(dim=0, return_inverse=True)
