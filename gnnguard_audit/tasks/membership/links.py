"""Members that are pairs of nodes: true links or rated pairs, against those that were held out."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from gnnguard_audit.core.dataset import Dataset, Labels
from gnnguard_audit.core.heads import Likeness
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.recent import recent
from gnnguard_audit.tasks.links import items_of, link_keys, links_of, pairs_of
from gnnguard_audit.tasks.membership.base import MembershipKind, Selection, degrees, edit_edges, label_trait
from gnnguard_audit.tasks.membership.ties import LinkTies, Ties, feature_similarity, pair_keys
from gnnguard_audit.tasks.pair_forms import Pairs, with_pairs
from gnnguard_audit.tasks.ranking import can_rank

MOST_NON_LINKS = 4096


class EdgeMembership(MembershipKind):
    kind, item, columns = "edge", "edge", ("first node", "second node", "relation")
    meaning = "A member is a true edge that was trained on. A non-member is a true edge that was held out."
    of_links, relabels = True, False

    def members(self, dataset: Dataset) -> Labels:
        return self._distinct(dataset, dataset.train[self._true(dataset.train)])

    def non_members(self, dataset: Dataset) -> Labels:
        unseen = super().non_members(dataset)
        return unseen[self._true(unseen) & ~self._among(dataset, unseen.items, links_of(dataset.graph))]

    def keys(self, dataset: Dataset, items: Tensor) -> Tensor:
        if _undirected(dataset.graph):
            items = torch.cat([items[:, :2].sort(1).values, items[:, 2:]], 1)
        return link_keys(items, dataset.graph)

    def numbers(self, dataset: Dataset, items: Tensor) -> Tensor:
        return torch.cat([pairs_of(items, dataset.graph).ends.T, items[:, 2:]], 1)

    def named(self, dataset: Dataset, numbers: Tensor) -> tuple[Labels, Tensor]:
        """A node alone stands for all its links. A whole link need no longer be in the data."""
        graph, found = dataset.graph, super().named(dataset, numbers)
        if numbers.shape[1] == 1 and graph.ends[0] == graph.ends[1]:
            known = self._distinct(dataset, self._labelled(dataset))
            ends = self.numbers(dataset, known.items)[:, :2]
            return known[torch.isin(ends, numbers).any(1)], torch.isin(numbers[:, 0], ends)
        if numbers.shape[1] < dataset.train.items.shape[1]:
            return found
        sizes = [
            *(len(end) if graph.schema.typed else graph.nodes for end in graph.ends),
            graph.schema.relations,
        ]
        fits = ((numbers >= 0) & (numbers < torch.tensor(sizes[: numbers.shape[1]]))).all(1)
        items = items_of(Pairs(numbers[:, :2].T, None, numbers[:, -1]), graph)
        if not self.of_links:
            known = dataset.labelled
            fits &= self._among(dataset, items, known.items)
            return self._distinct(dataset, known[self._among(dataset, known.items, items[fits])]), fits
        return self._distinct(dataset, Labels(items, dataset.train.y.new_ones(len(items)))[fits]), fits

    def ties(self, dataset: Dataset, members: Labels, rng: Generator) -> Ties | None:
        return LinkTies.of_links(dataset, members) if self.of_links else None

    def without_links(self, dataset: Dataset, selection: Selection, keys: Tensor) -> Dataset:
        gone = torch.isin(pair_keys(selection.candidates.items, dataset.graph), keys)
        return self.keeping(dataset, replace(selection, chosen=selection.chosen & ~gone))

    def graph(self, dataset: Dataset, candidates: Labels) -> Query:
        """It has every candidate, or none: in the training graph an attacker would see the answer."""
        return self._regraphed(dataset, dataset.graph, candidates.items[:0], candidates.items)

    def keeping(self, dataset: Dataset, selection: Selection) -> Dataset:
        kept, withheld, old, graph = selection.kept, selection.withheld, dataset.train, dataset.graph
        links = old[self._true(old)]
        added = kept[~self._among(dataset, kept.items, links.items)]
        if len(links) > 1.5 * len(self.keys(dataset, links.items).unique()) and _undirected(graph):
            added = Labels.join(added, Labels(_flipped(added.items), added.y))  # each is listed both ways
        chosen = Labels.join(links[~self._among(dataset, links.items, withheld.items)], added)
        # Any fixed non-links keep their proportion to the links.
        absent = old[~self._true(old)]
        train = Labels.join(
            chosen, absent[torch.arange(min(len(absent), len(absent) * len(chosen) // len(links)))]
        )

        def regraph(data: Any) -> None:
            edit_edges(data, dataset, lambda own: self._regraphed(dataset, own, withheld.items, kept.items))

        train_pairs, test_pairs = (pairs_of(labels.items, graph, labels.y) for labels in (train, withheld))
        source = with_pairs(dataset.source, graph.schema.asked, train_pairs, test_pairs, regraph)
        graph = self._regraphed(dataset, graph, withheld.items, kept.items)
        return replace(dataset, source=source, graph=graph, train=train, test=None)

    def traits(self, dataset: Dataset, candidates: Labels) -> dict[str, Tensor]:
        graph, ends = self.graph(dataset, candidates), candidates.items[:, :2]
        traits = {"degree": degrees(graph)[ends].amin(1)}
        if (alike := feature_similarity(ends, graph)) is not None:
            traits["feature similarity"] = alike
        return traits

    def non_links(self, dataset: Dataset, candidates: Labels, rng: Generator) -> Tensor:
        """Recommenders, knowledge graphs and encoders are often trained on a ranking loss."""
        ranks = can_rank(dataset) or isinstance(dataset.head, Likeness)
        if not ranks or (draw := dataset.level.draw(candidates, dataset.graph)) is None:
            return candidates.items[:0]
        pairs, _, absent = draw(rng)
        return pairs[absent > 0][:MOST_NON_LINKS]

    def _labelled(self, dataset: Dataset) -> Labels:
        return dataset.labelled[self._true(dataset.labelled)]

    def _true(self, labels: Labels) -> Tensor:
        return labels.y == 1

    def _among(self, dataset: Dataset, pairs: Tensor, others: Tensor) -> Tensor:
        return torch.isin(self.keys(dataset, pairs), self.keys(dataset, others))

    def _regraphed(self, dataset: Dataset, graph: Query, dropped: Tensor, kept: Tensor) -> Query:
        """Message passing without some links, and with others if the owner's passes over its links too."""
        whole, links = dataset.graph, dataset.train.items[self._true(dataset.train)]
        graph = graph.keep_edges(~torch.isin(_edge_keys(graph), link_keys(_as_edges(dropped, whole), whole)))
        if 2 * self._among(dataset, links, links_of(whole)).sum() < len(links):
            return graph
        new = _as_edges(kept[~self._among(dataset, kept, links_of(graph))], whole)
        return graph.add_edges(
            new[:, :2].T, new[:, 2] if whole.schema.typed or whole.schema.relations else None
        )


class RatingMembership(EdgeMembership):
    meaning = "A member is a pair whose label was trained on. A non-member is a pair that was held out."
    of_links = False

    def traits(self, dataset: Dataset, candidates: Labels) -> dict[str, Tensor]:
        return {**label_trait(dataset, candidates), **super().traits(dataset, candidates)}

    def _true(self, labels: Labels) -> Tensor:
        return torch.ones(len(labels), dtype=torch.bool)


def _flipped(items: Tensor) -> Tensor:
    return torch.cat([items[:, :2].flip(1), items[:, 2:]], 1)


def _edge_keys(graph: Query) -> Tensor:
    types = graph.edge_types if graph.schema.relations else graph.edge_stores
    return link_keys(torch.cat([graph.edge_index.T, types[:, None]], 1), graph)


def _typed(links: Tensor, graph: Query) -> Tensor:
    """As (source, target, type) rows."""
    kind = graph.schema.edge_types.index(graph.schema.asked)
    return links if graph.schema.relations else F.pad(links, (0, 1), value=kind)


def _as_edges(links: Tensor, graph: Query) -> Tensor:
    """The edges that stand for these links in the graph: each itself, and its reverse if it has one."""
    edges, shift = _typed(links, graph), _reverse_type(graph)
    return edges if shift is None else torch.cat([edges, _flipped(edges) + torch.tensor([0, 0, shift])])


@recent
def _reverse_type(graph: Query) -> int | None:
    """How far the type of a link's reverse edge is from its own: 0 in an undirected graph, the number of
    relations where inverse ones were added, or the way to the reverse store. None if there is no such
    edge."""
    schema, keys, flipped = graph.schema, _edge_keys(graph), _flipped(_typed(links_of(graph), graph))
    own = schema.edge_types.index(schema.asked)
    # The smallest store that fits: another relation, such as "viewed", may hold the reverse of every link
    # too.
    stores = sorted(
        range(len(schema.edge_types)),
        key=lambda n: (
            len(graph.edges_of(schema.edge_types[n])),
            n != own,
            "rev" not in schema.edge_types[n][1],
        ),
    )
    for shift in (schema.relations, 0) if schema.relations else [number - own for number in stores]:
        if torch.isin(link_keys(flipped + torch.tensor([0, 0, shift]), graph), keys).all():
            return shift
    return None


def _undirected(graph: Query) -> bool:
    return _reverse_type(graph) == 0 and graph.ends[0] == graph.ends[1]
