"""The level whose items are pairs of graphs."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from gnnguard_audit.core.conversion import USUAL
from gnnguard_audit.core.dataset import Dataset, Labels
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.graph import EDGE_VALUES
from gnnguard_audit.core.hashing import digest, generator
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.task import Level, Task
from gnnguard_audit.tasks.checks import checked_graph, joined_graphs
from gnnguard_audit.tasks.labelled import named_splits

PAIRS_PER_GRAPH = 4


class GraphPairLevel(Level):
    unit, arity, item = "graph", 2, "graph pair"

    def dataset(self, task: Task, source: Any, where: str) -> Dataset:
        graphs: list[Any] = []
        by_content: dict[str, int] = {}
        by_identity: dict[int, tuple[Any, int, Any]] = {}

        def place(graph: Any, at: str) -> tuple[int, Any]:
            """A graph is embedded once, however many pairs it is in."""
            if id(graph) not in by_identity:
                checked = checked_graph(graph, at, task.carried)
                if isinstance(checked, HeteroData):
                    remedy = "Give each graph as `to_homogeneous()` makes it."
                    raise AuditError(at, "the matching of heterogeneous graphs is not supported", remedy)
                content = digest(
                    [getattr(checked, name, None) for name in ("edge_index", *USUAL, *task.carried)]
                )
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
        query = joined_graphs(graphs, task, where, batch=True)
        pairs = self.sample_items(query, PAIRS_PER_GRAPH * len(graphs), generator("pairs"))
        return Dataset(
            task,
            {**source, **parts},
            task.head(1),
            query.asking(pairs),
            labels["train"],
            labels.get("val"),
            labels.get("test"),
            "random_x" in graphs[0],
        )

    def arguments(self, query: Query) -> dict[str, Tensor]:
        both = [
            (f"{name}_{s + 1}", value)
            for s in (0, 1)
            for name, value in query.take_graphs(query.items[:, s]).tensors().items()
        ]
        return dict(sorted(both, key=lambda entry: entry[0].startswith(EDGE_VALUES)))


def _score(value: Any, where: str) -> float:
    try:
        score = float(value)
    except TypeError, ValueError, RuntimeError:
        score = float("nan")
    if not abs(score) < float("inf"):
        raise AuditError(where, f"the score {value!r} is not a finite number", "Leave out unscored pairs.")
    return score
