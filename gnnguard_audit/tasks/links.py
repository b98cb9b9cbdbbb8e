"""The level whose items are pairs of nodes of one graph, which are linked or not."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Generator, Tensor

from gnnguard_audit.core.dataset import Dataset, Labels
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.query import Query, as_query
from gnnguard_audit.core.task import Draw, Level, Task, as_rows
from gnnguard_audit.tasks.checks import check_nodes, checked_graph, named_splits

ANCHORS = 8


class LinkLevel(Level):
    unit, arity, item = "node", 2, "node pair"

    def dataset(self, task: Task, source: Any, where: str) -> Dataset:
        if in_order := isinstance(source, tuple | list) and len(source) == 3:
            source = dict(zip(("train", "val", "test"), source, strict=True))
        split = isinstance(source, Mapping)
        parts = named_splits(source, "Data", where) if split else {"train": source}
        parts = {name: checked_graph(part, f"{where} ({name})") for name, part in parts.items()}
        data = parts["train"]
        labels = {name: _pairs(part, len(data.x), f"{where} ({name})") for name, part in parts.items()}
        graph = as_query(data, labels["train"].items)
        if not graph.edge_index.numel():
            raise AuditError(where, "the training graph has no edges", "Give the edges that it trained on.")
        items = self.sample_items(graph, 2 * graph.edges, generator("pairs"))
        return Dataset(
            task,
            {**source, **parts} if split else data,
            task.head(1),
            graph.asking(items),
            labels["train"],
            labels.get("val"),
            labels.get("test"),
            "random_x" in data,
            in_order,
        )

    def arguments(self, query: Query) -> dict[str, Tensor]:
        values = query.edge_values()
        graph = {name: tensor for name, tensor in query.tensors().items() if name not in values}
        return {**graph, "edge_label_index": query.items.T.contiguous(), **values}

    def rows(self, query: Query, output: Tensor) -> Tensor:
        """An encoder's node embeddings are decoded by their dot product, as in PyG's examples."""
        scores = 2 if len(query.items) == query.nodes else 1  # the most columns that may be a pair's
        if output.dim() == 2 and len(output) == query.nodes and output.shape[1] > scores:
            return (output[query.items[:, 0]] * output[query.items[:, 1]]).sum(1, keepdim=True)
        return as_rows(output, len(query.items), self.item)

    def sample_items(self, query: Query, count: int, rng: Generator) -> Tensor:
        """Edges, and as many random pairs."""
        edges = query.edge_index.T[torch.randperm(query.edges, generator=rng)[: count // 2]]
        return torch.cat([edges, super().sample_items(query, count - len(edges), rng)])

    def linear_probe(self, query: Query, rng: Generator) -> Query:
        """Every node against the same few: a dot product with a fixed embedding is linear."""
        anchors = torch.randint(query.nodes, (ANCHORS,), generator=rng)
        return query.asking(torch.cartesian_prod(torch.arange(query.nodes), anchors))

    def scorable(self, labels: Labels, graph: Query) -> Labels:
        if (draw := self.draw(labels, graph)) is None:
            return labels
        pairs, _, absent = draw(generator("negatives"))
        return Labels.join(labels, Labels(pairs, torch.zeros_like(labels.y))[absent > 0])

    def draw(self, labels: Labels, graph: Query) -> Draw | None:
        """Where only links are given: as many random pairs, of which true edges do not count."""
        if not labels.y.all():
            return None
        stride = torch.tensor([graph.nodes, 1])
        known = (graph.edge_index.T @ stride).unique()
        zeros = torch.zeros(len(labels), 1)
        # A search is slow, so only the pairs that share a slot with an edge are looked up.
        slots = (32 << len(known).bit_length()) - 1
        taken = torch.zeros(slots + 1, dtype=torch.bool).index_fill_(0, known & slots, True)

        def negatives(rng: Generator) -> tuple[Tensor, Tensor, Tensor]:
            pairs = torch.randint(graph.nodes, (len(labels), 2), generator=rng)
            first, second = pairs.unbind(1)
            keys, absent = second.add(first, alpha=graph.nodes), first != second
            doubtful = (taken.index_select(0, keys & slots) & absent).nonzero()[:, 0]
            keys = keys[doubtful]
            absent[doubtful] = known[torch.searchsorted(known, keys).clamp_(max=len(known) - 1)] != keys
            return pairs, zeros, absent.float()

        return negatives


def _pairs(data: Any, nodes: int, where: str) -> Labels:
    """A split's labelled pairs, in either form of `RandomLinkSplit`; without any, its edges."""
    if "pos_edge_label_index" in data:
        sides = [(data.pos_edge_label_index, 1), (data.get("neg_edge_label_index"), 0)]
        present = [(pairs, y) for pairs, y in sides if pairs is not None]
        pairs = torch.cat([pairs for pairs, _ in present], 1)
        y = torch.cat([torch.full((pairs.shape[1],), y) for pairs, y in present])
    else:
        pairs = data.get("edge_label_index", data.edge_index)
        y = data.get("edge_label", torch.ones(pairs.shape[1]))
    if y.shape != (pairs.shape[1],) or ((y != 0) & (y != 1)).any():
        cause = "`edge_label` is not one 0 or 1 a pair, and rating or link-type prediction is not supported"
        raise AuditError(where, cause, "Label links 1 and other pairs 0.")
    check_nodes(pairs, nodes, "edge_label_index", where)
    return Labels(pairs.T.long().contiguous(), y.long())
