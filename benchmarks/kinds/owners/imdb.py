"""A heterogeneous GraphSAGE with lazy layers tells the genre of movies (IMDB)."""

import warnings
from functools import partial

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.data import HeteroData
from torch_geometric.nn import GATConv, GraphConv, HeteroConv, Linear, SAGEConv

from benchmarks.kinds.owners import common

TASK = "node-classification"
NODE_TYPES = ("movie", "director", "actor")
EDGE_TYPES = [edge for who in NODE_TYPES[1:] for edge in (("movie", "to", who), (who, "to", "movie"))]
LAYERS = {"sage": SAGEConv, "graph": GraphConv, "gat": partial(GATConv, add_self_loops=False, residual=True)}


def load(scale: float = 1) -> HeteroData:
    """This keeps 1,000 of the 4,278 movies, times `scale`, and their 256 commonest keywords.

    The movies are those of the busiest directors, and a person is kept who has at least two of them.
    """
    raw = common.source("IMDB/raw")
    features = [scipy.sparse.load_npz(raw / f"features_{i}.npz").tocsr() for i in range(3)]
    starts = np.cumsum([0, *(x.shape[0] for x in features)])
    links = scipy.sparse.load_npz(raw / "adjM.npz").tocsr()[: starts[1]]
    directed = links[:, starts[1] : starts[2]]
    movies = np.argsort(-(directed @ directed.T).getnnz(1), kind="stable")[: round(1000 * scale)]
    movies.sort()
    words = common.commonest(torch.tensor(features[0][movies].toarray()), 256).numpy()
    data = HeteroData()
    data["movie"].x = torch.tensor(features[0][movies][:, words].toarray()).float()
    data["movie"].y = torch.tensor(np.load(raw / "labels.npy")[movies]).long()
    data["movie"].update(common.masks(len(movies)))
    for i, who in enumerate(NODE_TYPES[1:], start=1):
        credits = links[movies][:, starts[i] : starts[i + 1]]
        people = np.flatnonzero(credits.getnnz(0) > 1)
        data[who].x = torch.tensor(features[i][people][:, words].toarray()).float()
        edges = torch.tensor(np.stack(credits[:, people].nonzero())).long()
        data["movie", "to", who].edge_index, data[who, "to", "movie"].edge_index = edges, edges.flip(0)
    return data


class Net(nn.Module):
    """The answer is a tensor with three logits for each movie."""

    def __init__(self, width: int = 32, layer: str = "sage", dropout: float = 0.5) -> None:
        super().__init__()
        self.inputs = nn.ModuleDict({kind: Linear(-1, width) for kind in NODE_TYPES})
        # The last layer updates only the movies, which PyG warns about.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            self.convs = nn.ModuleList(
                HeteroConv({edge: LAYERS[layer]((-1, -1), width) for edge in edges})
                for edges in (EDGE_TYPES, [edge for edge in EDGE_TYPES if edge[2] == "movie"])
            )
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(width, 3)

    def forward(self, x_dict: dict[str, Tensor], edge_index_dict: dict[tuple, Tensor]) -> Tensor:
        x_dict = {kind: self.inputs[kind](x) for kind, x in x_dict.items()}
        for conv in self.convs:
            x_dict = {kind: x.relu() for kind, x in conv(x_dict, edge_index_dict).items()}
        return self.head(self.dropout(x_dict["movie"]))


def build() -> nn.Module:
    return Net()


def train(model: nn.Module, data: HeteroData, steps: int = 80, decay: float = 0.001) -> None:
    inputs, movies = (data.x_dict, data.edge_index_dict), data["movie"].train_mask
    # The first call gives the lazy layers their sizes.
    with torch.no_grad():
        model(*inputs)
    common.fit(
        model, lambda: F.cross_entropy(model(*inputs)[movies], data["movie"].y[movies]), steps, 0.01, decay
    )


def overfit(model: nn.Module, data: HeteroData) -> None:
    train(model, data, steps=150, decay=0)


def _tune(model: nn.Module, data: HeteroData, lr: float) -> None:
    inputs, movies = (data.x_dict, data.edge_index_dict), common.some_of(data["movie"].train_mask, 0.5)
    common.fit(model, lambda: F.cross_entropy(model(*inputs)[movies], data["movie"].y[movies]), 20, lr)


def _student(
    target: nn.Module, data: HeteroData, share: float = 1, temperature: float = 1, **net: object
) -> nn.Module:
    inputs, movies = (data.x_dict, data.edge_index_dict), common.some(data["movie"].num_nodes, share)
    model, logits = Net(dropout=0, **net), common.ask(target, *inputs)[movies] / temperature
    with torch.no_grad():
        model(*inputs)
    return common.fit(model, lambda: F.mse_loss(model(*inputs)[movies], logits), 170, 0.015, 1e-3)


THEFTS: dict[str, common.Theft] = {
    **common.weight_thefts(_tune),
    "student": partial(_student, width=48),
    "student-60": partial(_student, share=0.6, width=40),
    "student-gat": partial(_student, width=24, layer="gat"),
    "student-temperature": partial(_student, temperature=3, width=40),
}
HONEST: dict[str, common.Honest] = {
    "wide-sage": common.honest(partial(Net, width=64, dropout=0.3), train),
    "gat": common.honest(partial(Net, layer="gat"), train),
    "graphconv": common.honest(partial(Net, layer="graph"), train),
}
