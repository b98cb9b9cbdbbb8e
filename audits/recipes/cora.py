"""A two-layer GCN on Cora (McCallum et al., 2000), with the split of Yang et al. (2016)."""

import shutil
import tempfile

import torch
import torch.nn.functional as F
from cora_files import RAW
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GCNConv


def load():
    # Planetoid writes beside its raw files, so it is given a copy.
    with tempfile.TemporaryDirectory() as root:
        shutil.copytree(RAW, f"{root}/Cora/raw", copy_function=shutil.copyfile)
        return Planetoid(root, "Cora")[0]


class GCN(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = GCNConv(1433, 16), GCNConv(16, 7)

    def forward(self, x, edge_index):
        hidden = F.dropout(self.conv1(x, edge_index).relu(), 0.5, self.training)
        return self.conv2(hidden, edge_index)


def build():
    return GCN()


def train(model, data):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    model.train()
    for _ in range(60):
        optimizer.zero_grad()
        logits = model(data.x, data.edge_index)
        F.cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
