"""A heterogeneous GraphSAGE that tells the genre of IMDB's movies."""

import torch
import torch.nn.functional as F
from torch_geometric.datasets import IMDB
from torch_geometric.nn import HeteroConv, SAGEConv

INTO_MOVIES = [("director", "to", "movie"), ("actor", "to", "movie")]
WORDS = 512


def load():
    data = IMDB("data/IMDB")[0]
    commonest = data["movie"].x.sum(0).argsort(descending=True, stable=True)[:WORDS]
    for store in data.node_stores:
        store.x = store.x[:, commonest]
    return data


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inputs = torch.nn.ModuleDict(
            {kind: torch.nn.Linear(WORDS, 64) for kind in ("movie", "director", "actor")}
        )
        self.first = HeteroConv(
            {kind: SAGEConv(64, 64) for kind in (*INTO_MOVIES, *(k[::-1] for k in INTO_MOVIES))}
        )
        self.second = torch.nn.ModuleList(SAGEConv(64, 3) for _ in INTO_MOVIES)

    def forward(self, x_dict, edge_index_dict):
        h = self.first({kind: self.inputs[kind](x).relu() for kind, x in x_dict.items()}, edge_index_dict)
        h = {kind: F.dropout(x.relu(), 0.5, self.training) for kind, x in h.items()}
        return sum(
            conv((h[kind[0]], h["movie"]), edge_index_dict[kind])
            for conv, kind in zip(self.second, INTO_MOVIES, strict=True)
        )


def build():
    return Net()


def train(model, data):
    optimizer, movies = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=1e-3), data["movie"]
    for _ in range(50):
        optimizer.zero_grad()
        out = model(data.x_dict, data.edge_index_dict)
        F.cross_entropy(out[movies.train_mask], movies.y[movies.train_mask]).backward()
        optimizer.step()
