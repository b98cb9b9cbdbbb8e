"""Graph matching: pairs of graphs, and a similarity score for each."""

from typing import Any

import torch
from torch import Tensor, nn

from gnnguard_audit.data.checks import check_widths, checked_graph, named_splits
from gnnguard_audit.errors import AuditError
from gnnguard_audit.hashing import digest, generator
from gnnguard_audit.models.builtin.graph import EdgeListGraph
from gnnguard_audit.models.builtin.pooling import PooledNetwork
from gnnguard_audit.models.builtin.run import Run
from gnnguard_audit.query import EDGE_VALUES, Query, collate
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.tasks.base import Dataset, Labels, Task, standard
from gnnguard_audit.tasks.graph_classification import batch_arguments
from gnnguard_audit.tasks.spaces import Similarity

SLICES, BINS = 8, 16
PAIRS_PER_GRAPH = 4


class GraphMatcher(PooledNetwork):
    """Two pooled embeddings, compared by a small MLP.

    With `pooling = "simgnn"` the comparison is SimGNN's (Bai et al., 2019): a neural tensor network
    on the embeddings, beside a histogram of the similarities between the two graphs' nodes.
    """

    def __init__(self, architecture: Architecture, features: int) -> None:
        super().__init__(architecture, features)
        hidden = architecture.hidden
        self.simgnn = architecture.pooling == "simgnn"
        if self.simgnn:
            self.tensor = nn.Linear(hidden, SLICES * hidden, bias=False)
            self.block = nn.Linear(2 * hidden, SLICES)
        self.compare = nn.Linear(SLICES + BINS if self.simgnn else 2 * hidden, hidden)
        self.head = nn.Linear(hidden, 1)

    def answer(self, run: Run) -> Tensor:
        nodes = self.encode(run)
        graphs = self.pool.read(run, nodes)
        features = self._relate(run, nodes, graphs) if self.simgnn else run.graph.contrast(graphs)
        return run.linear(self.head, run.linear(self.compare, features, relu=True)).sigmoid()

    def _relate(self, run: Run, nodes: Tensor, graphs: Tensor) -> Tensor:
        # Each half of `block` reads one graph, so it is applied for each graph and not for each pair.
        first, second = run.weight(self.block.weight).chunk(2, -1)
        slices = run.linear(self.tensor, graphs).unflatten(-1, (SLICES, -1)) + second.unsqueeze(-3)
        alone = graphs @ first.mT + run.row(self.block.bias)
        relation = (run.graph.dots(slices, graphs) + run.graph.pick(alone, 0)).relu_()
        counts = run.graph.histogram(nodes.detach(), BINS)
        return torch.cat([relation, counts / counts.sum(-1, keepdim=True).clamp(min=1)], -1)

    def forward(
        self,
        x_1: Tensor,
        edge_index_1: Tensor,
        batch_1: Tensor,
        x_2: Tensor,
        edge_index_2: Tensor,
        batch_2: Tensor,
        edge_weight_1: Tensor | None = None,
        edge_weight_2: Tensor | None = None,
    ) -> Tensor:
        edge_index = torch.cat([edge_index_1, edge_index_2 + x_1.shape[0]], 1)
        batch, weights = torch.cat([2 * batch_1, 2 * batch_2 + 1]), None
        if edge_weight_1 is not None and edge_weight_2 is not None:
            weights = torch.cat([edge_weight_1, edge_weight_2])
        graph = EdgeListGraph(torch.cat([x_1, x_2]), edge_index, batch, edge_weight=weights)
        first = torch.arange(0, graph.count, 2, device=x_1.device)
        graph.items = torch.stack([first, first + 1], 1)
        return self.answer(self.plain(graph))[:, 0]


class GraphMatching(Task):
    name = "graph-matching"
    unit, arity, item = "graph", 2, "graph pair"
    shapes = (
        Architecture(kind="gcn", hidden=32, layers=3),
        Architecture(kind="gcn", hidden=32, layers=2, pooling="diff"),
        Architecture(kind="gcn", hidden=32, layers=2, pooling="simgnn"),
    )
    training = Training(epochs=160)

    def prepare(self, source: Any, where: str = "data") -> Dataset:
        graphs: list[Any] = []
        by_content: dict[str, int] = {}
        by_identity: dict[int, tuple[Any, int, Any]] = {}

        def place(graph: Any, at: str) -> tuple[int, Any]:
            """A graph is embedded once, however many pairs it is in."""
            if id(graph) not in by_identity:
                checked = checked_graph(graph, at)
                content = digest([getattr(checked, name, None) for name in ("x", "edge_index", *EDGE_VALUES)])
                if content not in by_content:
                    by_content[content] = len(graphs)
                    graphs.append(checked)
                by_identity[id(graph)] = (graph, by_content[content], checked)
            return by_identity[id(graph)][1:]

        parts, labels = {}, {}
        for name, part in named_splits(source, "[(graph, graph, score), ...]", where).items():
            triples, items, scores = [], [], []
            for index, triple in enumerate(part):
                at = f"{where} ({name}, pair {index})"
                if not isinstance(triple, tuple | list) or len(triple) != 3:
                    raise AuditError(at, "this is not a (graph, graph, score)", "Give each pair so.")
                (i, first), (j, second) = place(triple[0], at), place(triple[1], at)
                triples.append((first, second, triple[2]))
                items.append((i, j))
                scores.append(_score(triple[2], at))
            parts[name], labels[name] = triples, Labels(torch.tensor(items), torch.tensor(scores))
        check_widths(graphs, where)
        query = standard(collate(graphs))
        pairs = self.sample_items(query, PAIRS_PER_GRAPH * len(graphs), generator("pairs"))
        return Dataset(
            self.on(graphs[0]),
            {**source, **parts},
            Similarity(),
            query.asking(pairs),
            labels["train"],
            labels.get("val"),
            labels.get("test"),
            "random_x" in graphs[0],
        )

    def network(self, architecture: Architecture, features: int, width: int) -> GraphMatcher:
        return GraphMatcher(architecture, features)

    def arguments(self, query: Query) -> dict[str, Tensor]:
        both = [
            (f"{name}_{s + 1}", value)
            for s in (0, 1)
            for name, value in batch_arguments(self, query, s).items()
        ]
        return dict(sorted(both, key=lambda entry: entry[0].startswith(EDGE_VALUES)))


def _score(value: Any, where: str) -> float:
    try:
        score = float(value)
    except (TypeError, ValueError, RuntimeError):
        score = float("nan")
    if not abs(score) < float("inf"):
        raise AuditError(where, f"the score {value!r} is not a finite number", "Leave out unscored pairs.")
    return score


TASK = GraphMatching()
