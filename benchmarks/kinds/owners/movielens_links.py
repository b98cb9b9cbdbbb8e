"""LightGCN, trained with the BPR loss, recommends movies (MovieLens). Users are numbered before movies."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.data import Data
from torch_geometric.nn import LightGCN, SAGEConv
from torch_geometric.nn.models.lightgcn import BPRLoss

from benchmarks.kinds.owners import common

TASK = "link-prediction"
Splits = dict[str, Data]


def load(scale: float = 1) -> Splits:
    """This keeps 120 users and 300 movies, times `scale`. Another scale needs `build_at(scale)`.

    Every rating is a link. Each split has the training graph, and its own links in `edge_label_index`.
    """
    (users, movies), pairs = common.movielens_size(scale), common.movielens(scale)[0]
    pairs[1] += users
    links = {split: pairs[:, part] for split, part in common.parts(pairs.size(1)).items()}
    graph = torch.cat([links["train"], links["train"].flip(0)], dim=1)
    return {
        split: Data(edge_index=graph, edge_label_index=own, num_nodes=users + movies)
        for split, own in links.items()
    }


class Sage(nn.Module):
    """One GraphSAGE layer runs over a learned table. It is called as LightGCN is."""

    def __init__(self, nodes: int, width: int = 32) -> None:
        super().__init__()
        self.embedding = nn.Embedding(nodes, width)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.conv = SAGEConv(width, width)

    def forward(self, edge_index: Tensor, edge_label_index: Tensor) -> Tensor:
        z = self.conv(self.embedding.weight, edge_index)
        return (z.index_select(0, edge_label_index[0]) * z.index_select(0, edge_label_index[1])).sum(1)


def build_at(scale: float) -> nn.Module:
    return LightGCN(sum(common.movielens_size(scale)), embedding_dim=16, num_layers=2)


def build() -> nn.Module:
    return build_at(1)


def _random_movies(graph: Data, count: int) -> Tensor:
    first = int(graph.edge_label_index[0].max()) + 1
    return torch.randint(first, graph.num_nodes, (count,))


def _rank(model: nn.Module, graph: Data, links: Tensor, steps: int, lr: float, decay: float = 2e-5) -> None:
    def loss() -> Tensor:
        liked = links[:, common.some(links.size(1), 0.5)]
        others = torch.stack([liked[0], _random_movies(graph, liked.size(1))])
        return BPRLoss()(*model(graph.edge_index, torch.cat([liked, others], dim=1)).chunk(2))

    common.fit(model, loss, steps, lr, decay)


def train(model: nn.Module, data: Splits, lr: float = 0.05) -> None:
    _rank(model, data["train"], data["train"].edge_label_index, 80, lr)


def build_large() -> nn.Module:
    return LightGCN(sum(common.movielens_size(1)), embedding_dim=64, num_layers=1)


def overfit(model: nn.Module, data: Splits) -> None:
    _rank(model, data["train"], data["train"].edge_label_index, 200, 0.05, decay=0)


def _tune(model: nn.Module, data: Splits, lr: float) -> None:
    links = data["train"].edge_label_index
    # The entries of a table are much larger than the weights of a layer, and so are their steps.
    _rank(model, data["train"], links[:, common.some(links.size(1), 0.5)], 30, 3 * lr)


def _student(
    target: nn.Module,
    data: Splits,
    make: Callable[[int], nn.Module],
    share: float = 1,
    temperature: float = 1,
    lr: float = 0.1,
) -> nn.Module:
    """The thief asks about known links and about twice as many random pairs of a user and a movie."""
    graph = data["train"]
    known = graph.edge_label_index[:, common.some(graph.edge_label_index.size(1), share)]
    count = 2 * known.size(1)
    users = torch.randint(int(graph.edge_label_index[0].max()) + 1, (count,))
    pairs = torch.cat([known, torch.stack([users, _random_movies(graph, count)])], dim=1)
    model, answers = make(graph.num_nodes), common.ask(target, graph.edge_index, pairs) / temperature

    def loss() -> Tensor:
        batch = torch.randint(len(answers), (4096,))
        return F.mse_loss(model(graph.edge_index, pairs[:, batch]), answers[batch])

    return common.fit(model, loss, 400, lr)


def _honest(data: Splits, make: Callable[[int], nn.Module], lr: float = 0.05) -> nn.Module:
    model = make(data["train"].num_nodes)
    train(model, data, lr)
    return model


def _light(width: int, depth: int) -> Callable[[int], nn.Module]:
    return partial(LightGCN, embedding_dim=width, num_layers=depth)


THEFTS: dict[str, common.Theft] = {
    **common.weight_thefts(_tune),
    "student": partial(_student, make=_light(48, 1)),
    "student-60": partial(_student, make=_light(32, 2), share=0.6),
    "student-sage": partial(_student, make=Sage, lr=0.02),
    "student-temperature": partial(_student, make=_light(32, 2), temperature=3),
}
HONEST: dict[str, common.Honest] = {
    "deep-lightgcn": partial(_honest, make=_light(32, 3)),
    "factorisation": partial(_honest, make=_light(8, 0), lr=0.02),
    "sage": partial(_honest, make=Sage, lr=0.003),
}
