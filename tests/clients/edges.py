"""Clients that give a class or a number to edges that are known to exist."""

import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GINEConv, HeteroConv, SAGEConv, to_hetero
from torch_geometric.transforms import ToUndirected

from .base import SAGE, Client, add_masks, masked_client, mlp, noisy, seeded, split_links, steps
from .links import ITEMS, METADATA, RATED, RATES, USERS
from .typed import DICTS, PAID, PAYS


def load_ratings():
    g, data = seeded(40), HeteroData()
    data["user"].x, data["item"].x = torch.randn(USERS, 5, generator=g), torch.randn(ITEMS, 7, generator=g)
    user, item = (torch.rand(USERS, ITEMS, generator=g) < 0.1).nonzero().t()
    stars = noisy(3 + 0.6 * data["user"].x[user, 0] + 0.8 * data["item"].x[item, 0], g, 0.3)
    data[RATES].edge_index, data[RATES].edge_label = torch.stack([user, item]), stars.round().clamp(1, 5)
    data = ToUndirected()(data)
    del data[RATED].edge_label
    return split_links(data, g, neg_sampling_ratio=0.0, edge_types=RATES, rev_edge_types=RATED)


class Ratings(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = to_hetero(SAGE((-1, -1), 16), METADATA), mlp(32, 1)

    def forward(self, x_dict, edge_index_dict, edge_label_index):
        z = self.encoder(x_dict, edge_index_dict)
        user, item = edge_label_index
        return self.decoder(torch.cat([z["user"][user], z["item"][item]], dim=-1)).view(-1)


def train_ratings(model, data):
    graph = data["train"]
    with torch.no_grad():
        model.encoder(graph.x_dict, graph.edge_index_dict)  # The first call gives lazy layers their shapes.
    for _ in steps(model, range(45)):
        out = model(graph.x_dict, graph.edge_index_dict, graph[RATES].edge_label_index)
        F.mse_loss(out, graph[RATES].edge_label).backward()


@torch.no_grad()
def answer_ratings(model, data):
    graph = data["train"]
    return model.eval()(graph.x_dict, graph.edge_index_dict, data["test"][RATES].edge_label_index)


def payments(payers, payees, g):
    """Draw 600 payments among 400 pairs, so that some are parallel edges with labels of their own."""
    pairs = torch.stack([torch.randint(len(x), (400,), generator=g) for x in (payers, payees)])
    edge_index = pairs[:, torch.randint(400, (600,), generator=g)]
    edge_attr = torch.randn(600, 3, generator=g)
    risk = payers[edge_index[0], 0] - payees[edge_index[1], 1] + edge_attr[:, 0]
    return edge_index, edge_attr, (noisy(risk, g, 0.3) > 0.5).long()


def load_transactions():
    g = seeded(41)
    x = torch.randn(150, 6, generator=g)
    edge_index, edge_attr, label = payments(x, x, g)
    return add_masks(Data(x=x, edge_index=edge_index, edge_attr=edge_attr, edge_label=label), 600, g)


def load_typed_transactions():
    g, data = seeded(42), HeteroData()
    data["account"].x, data["merchant"].x = torch.randn(130, 6, generator=g), torch.randn(40, 4, generator=g)
    pays = add_masks(data[PAYS], 600, g)
    pays.edge_index, pays.edge_attr, pays.y = payments(data["account"].x, data["merchant"].x, g)
    data[PAID].edge_index = pays.edge_index.flip(0)
    return data


class Transactions(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = GINEConv(mlp(6, 6), edge_dim=3), mlp(6 + 6 + 3, 2)

    def forward(self, x, edge_index, edge_attr):
        x = x + self.conv(x, edge_index, edge_attr)
        return self.head(torch.cat([x[edge_index[0]], x[edge_index[1]], edge_attr], dim=1))


class TypedTransactions(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = HeteroConv({PAYS: SAGEConv((6, 4), 16), PAID: SAGEConv((4, 6), 16)})
        self.head = mlp(16 + 16 + 3, 2)

    def forward(self, x_dict, edge_index_dict, edge_attr_dict):
        z = self.conv(x_dict, edge_index_dict)
        payer, payee = edge_index_dict[PAYS]
        return self.head(torch.cat([z["account"][payer], z["merchant"][payee], edge_attr_dict[PAYS]], dim=1))


CLIENTS = {
    "ratings": Client("edge-regression", load_ratings, Ratings, train_ratings, answer_ratings),
    "transactions": masked_client(
        "edge-classification", load_transactions, Transactions, ("x", "edge_index", "edge_attr")
    ),
    "hetero-transactions": masked_client(
        "edge-classification", load_typed_transactions, TypedTransactions, (*DICTS, "edge_attr_dict"), PAYS
    ),
}
