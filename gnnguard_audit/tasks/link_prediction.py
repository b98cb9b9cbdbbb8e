"""Link prediction: one graph, and for a pair of nodes whether they are linked."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Generator, Tensor

from gnnguard_audit.data.checks import check_nodes, checked_graph, named_splits
from gnnguard_audit.errors import AuditError
from gnnguard_audit.hashing import generator
from gnnguard_audit.models.builtin.graph import EdgeListGraph
from gnnguard_audit.models.builtin.network import Network
from gnnguard_audit.models.builtin.run import Run
from gnnguard_audit.query import Query
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.tasks.base import Dataset, Draw, Labels, Task, as_query, as_rows
from gnnguard_audit.tasks.spaces import Binary

ANCHORS = 8


class LinkPredictor(Network):
    """A stock encoder, and the dot product of its embeddings as the logit."""

    def answer(self, run: Run) -> Tensor:
        nodes = self.encode(run)
        return run.graph.dots(nodes.unsqueeze(-2), nodes)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_label_index: Tensor,
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        graph = EdgeListGraph(x, edge_index, items=edge_label_index.T, edge_weight=edge_weight)
        return self.answer(self.plain(graph))[:, 0]


class LinkPrediction(Task):
    name = "link-prediction"
    unit, arity, item = "node", 2, "node pair"
    shapes = (
        Architecture(kind="gcn", hidden=64, layers=2, embedding=32),
        Architecture(kind="gcn", hidden=32, layers=3),
    )
    training = Training(epochs=80)

    def prepare(self, source: Any, where: str = "data") -> Dataset:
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
        items = self.sample_items(graph, 2 * graph.edge_index.shape[1], generator("pairs"))
        return Dataset(
            self.on(data),
            {**source, **parts} if split else data,
            Binary(),
            graph.asking(items),
            labels["train"],
            labels.get("val"),
            labels.get("test"),
            "random_x" in data,
            in_order,
        )

    def network(self, architecture: Architecture, features: int, width: int) -> Network:
        return LinkPredictor(architecture, features, architecture.embedding or architecture.hidden)

    def arguments(self, query: Query) -> dict[str, Tensor]:
        pairs = query.items.T.contiguous()
        return {
            "x": self.features(query),
            "edge_index": query.edge_index,
            "edge_label_index": pairs,
            **query.edge_values(),
        }

    def rows(self, query: Query, output: Tensor) -> Tensor:
        """An encoder's node embeddings are decoded by their dot product, as in PyG's examples."""
        scores = 2 if len(query.items) == query.nodes else 1  # the most columns that may be a pair's
        if output.dim() == 2 and len(output) == query.nodes and output.shape[1] > scores:
            return (output[query.items[:, 0]] * output[query.items[:, 1]]).sum(1, keepdim=True)
        return as_rows(output, len(query.items), self.item)

    def sample_items(self, query: Query, count: int, rng: Generator) -> Tensor:
        """Edges, and as many random pairs."""
        edges = query.edge_index.T[torch.randperm(query.edge_index.shape[1], generator=rng)[: count // 2]]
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


TASK = LinkPrediction()
