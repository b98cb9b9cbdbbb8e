"""A small model in plain PyG for each task, with generated data, and the labelled items that it can train
on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Batch
from torch_geometric.nn import GCN, global_mean_pool

from benchmarks.datasets import GRAPH, LINK, MATCH, NODE
from gnnguard_audit.data import generated

DROPOUT = 0.2
Weigh = Callable[[Tensor], Tensor | None]  # the weights of some edges


@dataclass(frozen=True)
class Examples:
    """All the labelled items, of which the first `train` are the declared training set."""

    train: int
    y: Tensor
    losses: Callable[[nn.Module, Tensor, Weigh], Tensor]  # of a model on some of them


def _node_classifier() -> nn.Module:
    return GCN(100, 16, 2, 5, DROPOUT)


class LinkPredictor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gnn = GCN(200, 32, 2, 16, DROPOUT)

    def forward(
        self, x: Tensor, edge_index: Tensor, edge_label_index: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        z = self.gnn(x, edge_index, edge_weight)
        return (z[edge_label_index[0]] * z[edge_label_index[1]]).sum(1)


class GraphClassifier(nn.Module):
    def __init__(self, outputs: int = 3) -> None:
        super().__init__()
        self.gnn, self.head = GCN(8, 32, 2, dropout=DROPOUT), nn.Linear(32, outputs)

    def forward(
        self, x: Tensor, edge_index: Tensor, batch: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        return self.head(global_mean_pool(self.gnn(x, edge_index, edge_weight).relu(), batch))


class GraphMatcher(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = GraphClassifier(16)

    def forward(
        self,
        x_1: Tensor,
        edge_index_1: Tensor,
        batch_1: Tensor,
        x_2: Tensor,
        edge_index_2: Tensor,
        batch_2: Tensor,
    ) -> Tensor:
        return _similarity(self.embed(x_1, edge_index_1, batch_1), self.embed(x_2, edge_index_2, batch_2))


def _similarity(first: Tensor, second: Tensor) -> Tensor:
    return (-(first - second).abs().mean(1)).exp()


def _nodes(data: Any) -> Examples:
    nodes = torch.cat([data[f"{split}_mask"].nonzero()[:, 0] for split in ("train", "val", "test")])

    def losses(model: nn.Module, chosen: Tensor, weigh: Weigh) -> Tensor:
        logits = model(data.x, data.edge_index, weigh(data.edge_index))
        return F.cross_entropy(logits[nodes[chosen]], data.y[nodes[chosen]], reduction="none")

    return Examples(int(data.train_mask.sum()), data.y[nodes], losses)


def _links(splits: Any) -> Examples:
    data = splits["train"]
    links = torch.cat([part.edge_label_index[:, part.edge_label > 0] for part in splits.values()], 1)

    def losses(model: nn.Module, chosen: Tensor, weigh: Weigh) -> Tensor:
        pairs = torch.cat([links[:, chosen], torch.randint(data.num_nodes, (2, len(chosen)))], 1)
        true, drawn = model(data.x, data.edge_index, pairs, weigh(data.edge_index)).chunk(2)
        return (F.softplus(-true) + F.softplus(drawn)) / 2

    # Links have one class, so class weights go by the community of their first node.
    return Examples(data.edge_label_index.shape[1], links[0] % 10, losses)


def _graphs(splits: Any) -> Examples:
    batch = Batch.from_data_list([graph for part in splits.values() for graph in part])

    def losses(model: nn.Module, chosen: Tensor, weigh: Weigh) -> Tensor:
        logits = model(batch.x, batch.edge_index, batch.batch, weigh(batch.edge_index))
        return F.cross_entropy(logits[chosen], batch.y[chosen], reduction="none")

    return Examples(len(splits["train"]), batch.y, losses)


def _pairs(splits: Any) -> Examples:
    triples = [triple for part in splits.values() for triple in part]
    graphs = {graph.x.numpy().tobytes(): graph for triple in triples for graph in triple[:2]}
    place = {key: index for index, key in enumerate(graphs)}
    pairs = torch.tensor([[place[graph.x.numpy().tobytes()] for graph in triple[:2]] for triple in triples])
    batch, scores = Batch.from_data_list(list(graphs.values())), torch.tensor([t[2] for t in triples])

    def losses(model: Any, chosen: Tensor, weigh: Weigh) -> Tensor:
        z = model.embed(batch.x, batch.edge_index, batch.batch, weigh(batch.edge_index))
        return (_similarity(z[pairs[chosen, 0]], z[pairs[chosen, 1]]) - scores[chosen]).square()

    return Examples(len(splits["train"]), (scores < scores.median()).long(), losses)


@dataclass(frozen=True)
class Problem:
    task: str
    load: Callable[[int], Any]  # from the seed of the data
    build: Callable[[], nn.Module]
    examples: Callable[[Any], Examples]


STOCK = "built-in"  # declared by `architecture` and `training`, so that the audit's own loop trains the twins
NODES = Problem(
    NODE, lambda seed: generated.node_graph(400, features=100, seed=seed), _node_classifier, _nodes
)
PROBLEMS = {
    "nodes": NODES,
    STOCK: NODES,
    "links": Problem(LINK, lambda seed: generated.link_graph(250, seed=seed), LinkPredictor, _links),
    "graphs": Problem(GRAPH, lambda seed: generated.small_graphs(160, seed=seed), GraphClassifier, _graphs),
    "matching": Problem(
        MATCH, lambda seed: generated.graph_pairs(80, pairs=600, seed=seed), GraphMatcher, _pairs
    ),
}
