"""GraphSAGE, made heterogeneous by `to_hetero`, predicts the ratings of movies (MovieLens)."""

import copy
from functools import partial

import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData
from torch_geometric.nn import GATConv, GraphConv, SAGEConv, to_hetero
from torch_geometric.transforms import RandomLinkSplit

from benchmarks.kinds.owners import common

TASK = "edge-regression"
RATES, RATED_BY = ("user", "rates", "movie"), ("movie", "rev_rates", "user")
GENRES = 20
LAYERS = {
    "sage": SAGEConv,
    "graph": partial(GraphConv, aggr="max"),
    "gat": partial(GATConv, add_self_loops=False, residual=True),
}
Splits = dict[str, HeteroData]


def load(scale: float = 1) -> Splits:
    """This keeps 120 users and 300 movies, times `scale`. Another scale needs `build_at(scale)`."""
    (users, movies), (pairs, ratings, genres) = common.movielens_size(scale), common.movielens(scale)
    data = HeteroData()
    data["user"].node_id, data["user"].num_nodes = torch.arange(users), users
    data["movie"].node_id, data["movie"].x = torch.arange(movies), genres
    data[RATES].edge_index, data[RATES].edge_label = pairs, ratings
    data[RATED_BY].edge_index = pairs.flip(0)
    split = RandomLinkSplit(0.1, 0.2, neg_sampling_ratio=0, edge_types=RATES, rev_edge_types=RATED_BY)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return dict(zip(common.SPLITS, split(data), strict=True))


class Encoder(nn.Module):
    def __init__(self, width: int, layer: str) -> None:
        super().__init__()
        self.first, self.second = (LAYERS[layer]((width, width), width) for _ in range(2))

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.second(self.first(x, edge_index).relu(), edge_index)


class Net(nn.Module):
    """The answer is a vector with one rating for each column of `edge_label_index`."""

    def __init__(self, users: int, movies: int, width: int = 16, layer: str = "sage") -> None:
        super().__init__()
        self.users, self.movies = nn.Embedding(users, width), nn.Embedding(movies, width)
        for table in (self.users, self.movies):
            nn.init.normal_(table.weight, std=0.1)
        self.genres = nn.Linear(GENRES, width)
        self.encoder = to_hetero(Encoder(width, layer), (["user", "movie"], [RATES, RATED_BY]))
        self.decoder = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, 1))
        self.units = common.Units()

    def forward(self, data: HeteroData) -> Tensor:
        x_dict = {
            "user": self.users(data["user"].node_id),
            "movie": self.movies(data["movie"].node_id) + self.genres(data["movie"].x),
        }
        z, (users, movies) = self.encoder(x_dict, data.edge_index_dict), data[RATES].edge_label_index
        ends = torch.cat([z["user"].index_select(0, users), z["movie"].index_select(0, movies)], dim=1)
        return self.units(self.decoder(ends).squeeze(1))


def build_at(scale: float) -> nn.Module:
    return Net(*common.movielens_size(scale))


def build() -> nn.Module:
    return build_at(1)


def _about(graph: HeteroData, pairs: Tensor, ratings: Tensor | None = None) -> HeteroData:
    """This is the same graph with other pairs to rate."""
    graph = copy.copy(graph)
    graph[RATES].edge_label_index, graph[RATES].edge_label = pairs, ratings
    return graph


def _fit(model: nn.Module, graph: HeteroData, steps: int, lr: float, decay: float = 0) -> nn.Module:
    return common.fit(
        model, lambda: model.units.loss(model(graph), graph[RATES].edge_label), steps, lr, decay
    )


def train(model: nn.Module, data: Splits) -> None:
    model.units.measure(data["train"][RATES].edge_label)
    _fit(model, data["train"], 140, 0.005, 0.0015)


def build_large() -> nn.Module:
    return Net(*common.movielens_size(1), width=48)


def overfit(model: nn.Module, data: Splits) -> None:
    model.units.measure(data["train"][RATES].edge_label)
    _fit(model, data["train"], 1000, 0.015)


def _tune(model: nn.Module, data: Splits, lr: float) -> None:
    known = data["train"][RATES]
    half = common.some(len(known.edge_label), 0.5)
    _fit(model, _about(data["train"], known.edge_label_index[:, half], known.edge_label[half]), 30, lr)


def _like(graph: HeteroData, **net: object) -> nn.Module:
    return Net(graph["user"].num_nodes, graph["movie"].num_nodes, **net)


def _student(
    target: nn.Module, data: Splits, share: float = 1, factor: float = 1, offset: float = 0, **net: object
) -> nn.Module:
    """The thief asks about known pairs and about as many random ones."""
    graph, known = data["train"], data["train"][RATES].edge_label_index
    known = known[:, common.some(known.size(1), share)]
    random = torch.stack(
        [torch.randint(graph[kind].num_nodes, known.shape[1:]) for kind in ("user", "movie")]
    )
    pairs = torch.cat([known, random], dim=1)
    model, answers = _like(graph, **net), common.ask(target, _about(graph, pairs)) * factor + offset
    model.units.measure(answers)
    return _fit(model, _about(graph, pairs, answers), 160, 0.015)


def _honest(data: Splits, **net: object) -> nn.Module:
    model = _like(data["train"], **net)
    train(model, data)
    return model


THEFTS: dict[str, common.Theft] = {
    **common.weight_thefts(_tune),
    "student": partial(_student, width=32),
    "student-60": partial(_student, share=0.6, width=24),
    "student-gat": partial(_student, layer="gat"),
    "student-rescaled": partial(_student, factor=20, offset=-10, width=24),
}
HONEST: dict[str, common.Honest] = {
    "wide-sage": partial(_honest, width=32),
    "gat": partial(_honest, layer="gat"),
    "graphconv": partial(_honest, layer="graph"),
}
