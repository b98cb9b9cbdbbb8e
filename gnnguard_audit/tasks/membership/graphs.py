"""Members of a graph classifier's training set: whole graphs."""

import copy
from typing import Any

from torch import Tensor
from torch_geometric.utils import scatter

from gnnguard_audit.core.dataset import Dataset, Labels
from gnnguard_audit.tasks.membership.base import Listed, graph_sizes, label_trait


class GraphMembership(Listed):
    kind, item, columns = "graph", "graph", ("graph",)
    meaning = "A member is a graph that was in the training set."

    def entries(self, dataset: Dataset) -> list[Any]:
        parts = (dataset.source.get(name) for name in ("train", "val", "test"))
        graphs = [graph for part in parts if part is not None for graph in part]
        return [graphs[number] for number in Labels.join(dataset.train, dataset.test).items[:, 0].tolist()]

    def relabelled(self, entry: Any, y: Tensor) -> Any:
        graph = copy.copy(entry)
        graph.y = y.to(entry.y.dtype).view_as(entry.y) if isinstance(entry.y, Tensor) else y.tolist()
        return graph

    def traits(self, dataset: Dataset, candidates: Labels) -> dict[str, Tensor]:
        nodes, degree = (values[candidates.items[:, 0]] for values in graph_sizes(dataset.graph))
        return {**label_trait(dataset, candidates), "nodes": nodes, "mean degree": degree}

    def points(self, dataset: Dataset) -> Tensor:
        return scatter(dataset.graph.features.float(), dataset.graph.batch, reduce="mean")
