"""The level whose items are pairs of nodes of one graph, which are linked or not.

The two nodes may be of two kinds, as a recommender's are. In a knowledge graph a pair has a relation too.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Generator, Tensor

from gnnguard_audit.core.conversion import store_of
from gnnguard_audit.core.dataset import Dataset, Labels
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.heads import Head
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.sampling import MOST_ITEMS
from gnnguard_audit.core.task import Draw, Level, Task, as_rows
from gnnguard_audit.tasks.checks import check_nodes, checked_graph, joined_graphs
from gnnguard_audit.tasks.labelled import SPLITS, asked_type, named_splits
from gnnguard_audit.tasks.pair_forms import LISTS, Pairs, masks_edges, read_pairs

ANCHORS = 8


class LinkLevel(Level):
    unit, arity, item = "node", 2, "node pair"

    def dataset(self, task: Task, source: Any, where: str) -> Dataset:
        if in_order := isinstance(source, tuple | list) and len(source) == len(SPLITS):
            source = dict(zip(SPLITS, source, strict=True))
        split = isinstance(source, Mapping)
        parts = named_splits(source, "Data", where) if split else {"train": source}
        parts = {name: checked_graph(part, f"{where} ({name})", task.carried) for name, part in parts.items()}
        data = parts["train"]
        kind = asked_type(
            data, task, (*LISTS, "train_edge_index", "edge_label", "train_mask"), where, edges=True
        )
        pairs = read_pairs(parts if split else data, kind)
        graph = joined_graphs([data], task, where, batch=False)
        if not split and masks_edges(store := store_of(data, kind)):
            own = graph.edges_of(kind)
            keep = torch.ones(graph.edges, dtype=torch.bool)
            keep[own.start : own.stop] = store.train_mask
            graph = graph.keep_edges(keep)
        if not graph.edges:
            raise AuditError(where, "the training graph has no edges", "Give the edges that it trained on.")
        graph = _described(replace(graph, schema=replace(graph.schema, asked=kind)), pairs, task, where)
        head, ys = self.labels_of(task, pairs, where)
        labels = {name: Labels(items_of(pairs[name], graph), y)[known] for name, (y, known) in ys.items()}
        if boundary := graph.schema.first_target:  # a link that is listed both ways counts once
            labels = {
                name: own[(own.items[:, 0] < boundary) | (own.items[:, 1] >= boundary)]
                for name, own in labels.items()
            }
        count = min(MOST_ITEMS, 2 * max(len(links_of(graph)), len(labels["train"]) * (not graph.simple)))
        return Dataset(
            task,
            {**source, **parts} if split else data,
            head,
            graph.asking(self.sample_items(graph, count, generator("pairs"))),
            labels["train"],
            labels.get("val"),
            labels.get("test"),
            "random_x" in data,
            in_order,
        )

    def labels_of(
        self, task: Task, pairs: Mapping[str, Pairs], where: str
    ) -> tuple[Head, dict[str, tuple[Tensor, Tensor]]]:
        """The head, and each split's labels with a mask of those that are known."""
        found = {}
        for name, (index, y, _) in pairs.items():
            y = torch.ones(index.shape[1]) if y is None else y
            if y.shape != (index.shape[1],) or ((y != 0) & (y != 1)).any():
                remedy = "Label links 1 and other pairs 0, or choose edge-regression or edge-classification."
                raise AuditError(f"{where} ({name})", "`edge_label` is not one 0 or 1 a pair", remedy)
            found[name] = y.long(), torch.ones(len(y), dtype=torch.bool)
        return task.head(1), found

    def arguments(self, query: Query) -> dict[str, Tensor]:
        values, asked = query.edge_values(), pairs_of(query.items, query)
        graph = {name: tensor for name, tensor in query.tensors().items() if name not in values}
        relations = {} if asked.relations is None else {"edge_label_type": asked.relations}
        return {**graph, "edge_label_index": asked.ends, **relations, **values}

    def rows(self, query: Query, output: Tensor) -> Tensor:
        """An encoder's node embeddings are decoded by their dot product, as in PyG's examples."""
        scores = 2 if len(query.items) == query.nodes else 1  # the most columns that may be a pair's
        if output.dim() == 2 and len(output) == query.nodes and output.shape[1] > scores:
            return (output[query.items[:, 0]] * output[query.items[:, 1]]).sum(1, keepdim=True)
        return as_rows(output, len(query.items), self.item)

    def lists_pairs(self, query: Query) -> bool:
        return True

    def whole_rows(self, query: Query) -> int:
        return query.nodes

    def sample_items(self, query: Query, count: int, rng: Generator) -> Tensor:
        """Links, and as many random pairs."""
        known = links_of(query)
        links = known[torch.randperm(len(known), generator=rng)[: count // 2]]
        return torch.cat([links, self._random(query, known, count - len(links), rng)])

    def linear_probe(self, query: Query, rng: Generator) -> Query:
        """Every node against the same few: a dot product with a fixed embedding is linear."""
        anchors = torch.randint(query.nodes, (ANCHORS,), generator=rng)
        return query.asking(torch.cartesian_prod(torch.arange(query.nodes), anchors))

    def grid(self, query: Query, rows: int, anchors: int, rng: Generator) -> Tensor | None:
        pairs = super().grid(query, rows, anchors, rng)
        if pairs is None or not query.schema.relations:
            return pairs
        relations = torch.randint(query.schema.relations, (len(pairs) // anchors, 1), generator=rng)
        return torch.cat([pairs, relations.repeat_interleave(anchors, 0)], 1)

    def scorable(self, labels: Labels, graph: Query) -> Labels:
        if (draw := self.draw(labels, graph)) is None:
            return labels
        pairs, _, absent = draw(generator("negatives"))
        return Labels.join(labels, Labels(pairs, torch.zeros_like(labels.y))[absent > 0])

    def draw(self, labels: Labels, graph: Query) -> Draw | None:
        """Where only links are given: as many random pairs, of which true links do not count."""
        if not labels.y.all():
            return None
        known, zeros = link_keys(links_of(graph), graph).unique(), torch.zeros(len(labels), 1)
        known = known if len(known) else torch.tensor([-1])
        # A search is slow, so only the pairs that share a slot with an edge are looked up.
        slots = (32 << len(known).bit_length()) - 1
        taken = torch.zeros(slots + 1, dtype=torch.bool).index_fill_(0, known & slots, True)

        def negatives(rng: Generator) -> tuple[Tensor, Tensor, Tensor]:
            pairs = self._random(graph, labels.items, len(labels), rng)
            keys, absent = link_keys(pairs, graph), pairs[:, 0] != pairs[:, 1]
            doubtful = (taken.index_select(0, keys & slots) & absent).nonzero()[:, 0]
            keys = keys[doubtful]
            absent[doubtful] = known[torch.searchsorted(known, keys).clamp_(max=len(known) - 1)] != keys
            return pairs, zeros, absent.float()

        return negatives

    def _random(self, query: Query, links: Tensor, count: int, rng: Generator) -> Tensor:
        """Random pairs. In a knowledge graph, true triples with one end replaced, as its training uses."""
        pairs = Level.sample_items(self, query, count, rng)
        if not query.schema.relations:
            return pairs
        if not len(links):
            return torch.cat([pairs, torch.randint(query.schema.relations, (count, 1), generator=rng)], 1)
        triples = links[torch.randint(len(links), (count,), generator=rng)]
        side = torch.randint(2, (count, 1), generator=rng)
        return triples.scatter(1, side, pairs.gather(1, side))


def links_of(query: Query) -> Tensor:
    """As items, the graph's edges of the kind that is predicted."""
    split, relations = query.schema.first_target, query.schema.relations
    if relations:
        return torch.cat([query.edge_index.T, query.edge_types[:, None]], 1)[query.edge_types < relations]
    own = query.asked_edges
    edges = query.edge_index.T[own.start : own.stop]
    return edges[(edges[:, 0] < split) & (edges[:, 1] >= split)] if split else edges


def link_keys(items: Tensor, graph: Query) -> Tensor:
    """One number for each pair or triple."""
    keys = items[:, 1].add(items[:, 0], alpha=graph.nodes)
    return keys if items.shape[1] == 2 else keys.add(items[:, 2], alpha=graph.nodes**2)


def items_of(pairs: Pairs, graph: Query) -> Tensor:
    items = pairs.ends.T.long() + pairs.ends.new_tensor(_starts(graph))
    if not graph.schema.relations:
        return items.contiguous()
    assert pairs.relations is not None
    return torch.cat([items, pairs.relations.long().view(-1, 1)], 1)


def pairs_of(items: Tensor, graph: Query, y: Tensor | None = None) -> Pairs:
    index = (items[:, :2] - items.new_tensor(_starts(graph))).T.contiguous()
    return Pairs(index, y, items[:, 2].contiguous() if graph.schema.relations else None)


def _starts(graph: Query) -> list[int]:
    return [end.start * graph.schema.typed for end in graph.ends]


def _described(graph: Query, pairs: Mapping[str, Pairs], task: Task, where: str) -> Query:
    """With what the labelled pairs show: that they have relations, or that they join users to items."""
    for name, part in pairs.items():
        if not isinstance(part.ends, Tensor) or part.ends.shape[:-1] != (2,) or part.ends.is_floating_point():
            cause = "`edge_label_index` is not an integer tensor of shape [2, pairs]"
            raise AuditError(f"{where} ({name})", cause, "Give it so.")
        for side, nodes in zip(part.ends, graph.ends, strict=True):
            check_nodes(side, len(nodes), "edge_label_index", f"{where} ({name})")
    if not pairs["train"].ends.numel():
        raise AuditError(where, "the training split has no pairs", "Give the pairs that it trained on.")
    schema, relations = (
        graph.schema,
        [part.relations for part in pairs.values() if part.relations is not None],
    )
    if "edge_type" in task.carried and not schema.typed and len(relations) == len(pairs):
        if any(
            part.relations is not None and len(part.relations) != part.ends.shape[1]
            for part in pairs.values()
        ):
            raise AuditError(
                where, "its relations are not one for each pair", "Give each pair its `edge_type`."
            )
        schema = replace(schema, relations=int(torch.cat(relations).max()) + 1)
    elif schema.indexed and not schema.typed:
        ends = torch.cat([part.links().ends for part in pairs.values()], 1)
        (users, items), forward = ends.sort(0).values, ends[0] < ends[1]
        if len(users) and users.max() < items.min() and 2 * forward.sum() >= len(users):
            schema = replace(schema, first_target=int(items.min()))
    return replace(graph, schema=schema)
