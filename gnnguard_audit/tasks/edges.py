"""The level whose items are edges with a class or a number: transactions, or ratings.

Either the graph's own edges have the labels, and a model answers for all of them; or each split lists its
pairs, as `RandomLinkSplit` does, and a model answers for those.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Generator, Tensor

from gnnguard_audit.core.dataset import Dataset, Labels
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.heads import Head
from gnnguard_audit.core.query import GONE, Query
from gnnguard_audit.core.task import Draw, Task, as_rows
from gnnguard_audit.tasks.labelled import SPLITS, all_rows, is_graph, rows_dataset
from gnnguard_audit.tasks.links import LinkLevel
from gnnguard_audit.tasks.pair_forms import Pairs, lists_pairs


class EdgeLevel(LinkLevel):
    item = "edge"

    def dataset(self, task: Task, source: Any, where: str) -> Dataset:
        in_order = isinstance(source, tuple | list) and len(source) == len(SPLITS)
        first: Any = source[0] if in_order else source.get("train") if isinstance(source, Mapping) else source
        if is_graph(first) and any(map(lists_pairs, first.edge_stores)):
            return super().dataset(task, source, where)
        return rows_dataset(task, source, where, edges=True)

    def labels_of(
        self, task: Task, pairs: Mapping[str, Pairs], where: str
    ) -> tuple[Head, dict[str, tuple[Tensor, Tensor]]]:
        counts, values = [part.ends.shape[1] for part in pairs.values()], []
        for (name, part), count in zip(pairs.items(), counts, strict=True):
            if part.y is None or part.y.shape[:1] != (count,):
                cause = f"`edge_label` does not hold a label for each of the {count} pairs"
                raise AuditError(f"{where} ({name})", cause, "Give each pair its own.")
            values.append(part.y)
        head, y, known = task.head.of_labels(torch.cat(values), sum(counts), where)
        return head, dict(zip(pairs, zip(y.split(counts), known.split(counts), strict=True), strict=True))

    def arguments(self, query: Query) -> dict[str, Tensor]:
        return super().arguments(query.asking(all_rows(query)) if query.schema.on_edges else query)

    def rows(self, query: Query, output: Tensor) -> Tensor:
        if not query.schema.on_edges:
            if output.dim() == 2 and len(output) == query.nodes != len(query.items):
                return super().rows(query, output)
            return as_rows(output, len(query.items), self.item)
        if (query.items[:, 2] == GONE).any():
            raise ValueError("an edge that is asked is not in the graph")
        edges = query.asked_edges
        return as_rows(output, len(edges), self.item)[query.items[:, 2] - edges.start]

    def lists_pairs(self, query: Query) -> bool:
        return not query.schema.on_edges

    def whole_rows(self, query: Query) -> int:
        return len(query.asked_edges) if query.schema.on_edges else query.nodes

    def sample_items(self, query: Query, count: int, rng: Generator) -> Tensor:
        if not query.schema.on_edges:
            return super().sample_items(query, count, rng)
        edges = all_rows(query)
        return edges[torch.randperm(len(edges), generator=rng)[:count].sort().values]

    def grid(self, query: Query, rows: int, anchors: int, rng: Generator) -> Tensor | None:
        return None if query.schema.on_edges else super().grid(query, rows, anchors, rng)

    def scorable(self, labels: Labels, graph: Query) -> Labels:
        return labels

    def draw(self, labels: Labels, graph: Query) -> Draw | None:
        return None
