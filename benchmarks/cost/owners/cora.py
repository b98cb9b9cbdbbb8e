"""A GCN on Cora, which serves as functions and as a script."""

import sys

import torch
import torch.nn.functional as F
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GCN


def load():
    return Planetoid("data/Planetoid", "Cora")[0]


def build():
    return GCN(1433, 64, 2, 7, dropout=0.5)


def train(model, data):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    for _ in range(200):
        optimizer.zero_grad()
        out = model(data.x, data.edge_index)
        F.cross_entropy(out[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()


if __name__ == "__main__":
    torch.manual_seed(int(sys.argv[2]))
    data, model = load(), build()
    train(model, data)
    torch.save(model.state_dict(), "target.pt")
