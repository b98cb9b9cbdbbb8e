"""A detector of fraudulent accounts, in a graph of accounts, merchants and devices."""

import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.data import HeteroData
from torch_geometric.nn import HeteroConv, SAGEConv
from torch_geometric.transforms import ToUndirected

ACCOUNTS = 500
OTHERS = {"merchant": ("pays", 60, 4), "device": ("uses", 120, 3)}  # its edge, its count and its features


def load():
    rng = torch.Generator().manual_seed(1)
    data, fraud = HeteroData(), torch.rand(ACCOUNTS, generator=rng) < 0.3
    data["account"].x = torch.randn(ACCOUNTS, 12, generator=rng) + 0.3 * fraud[:, None]
    data["account"].y = fraud.long()
    for kind, (relation, count, width) in OTHERS.items():
        risky = torch.arange(count) < count // 4
        data[kind].x = torch.randn(count, width, generator=rng) + risky[:, None]
        chances = 1 + 2.0 * (fraud[:, None] == risky)
        ends = torch.multinomial(chances, 3, generator=rng).flatten()
        data["account", relation, kind].edge_index = torch.stack([torch.arange(3 * ACCOUNTS) // 3, ends])
    place = torch.rand(ACCOUNTS, generator=rng)
    data["account"].train_mask, data["account"].test_mask = place < 0.4, place >= 0.4
    return ToUndirected()(data)


class Detector(nn.Module):
    def __init__(self, width):
        super().__init__()
        kinds = [(kind, f"rev_{relation}", "account") for kind, (relation, *_) in OTHERS.items()]
        kinds += [("account", relation, kind) for kind, (relation, *_) in OTHERS.items()]
        self.conv = HeteroConv({kind: SAGEConv((-1, -1), width) for kind in kinds})
        self.head = nn.Linear(width, 2)

    def forward(self, x_dict, edge_index_dict):
        return self.head(self.conv(x_dict, edge_index_dict)["account"].relu())


def build():
    return Detector(16)


def build_student():
    return Detector(48)


def train(model, data):
    model(data.x_dict, data.edge_index_dict)  # gives the lazy layers their sizes
    optimizer, accounts = torch.optim.Adam(model.parameters(), lr=0.02), data["account"]
    for _ in range(40):
        optimizer.zero_grad()
        answers = model(data.x_dict, data.edge_index_dict)
        F.cross_entropy(answers[accounts.train_mask], accounts.y[accounts.train_mask]).backward()
        optimizer.step()
