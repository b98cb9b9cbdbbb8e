"""How the target was made. Put your own data, model and training here, just as they were run."""

import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv

from gnnguard_audit.data.generated import node_graph


def load() -> Data:
    """A graph with `x`, `edge_index`, `y` and `train_mask`."""
    return node_graph(600, features=100, classes=4)


class GCN(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = GCNConv(100, 16), GCNConv(16, 4)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        return self.conv2(self.conv1(x, edge_index).relu(), edge_index)


def build() -> torch.nn.Module:
    """A new, untrained model."""
    return GCN()


def train(model: torch.nn.Module, data: Data) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02, weight_decay=5e-4)
    model.train()
    for _ in range(40):
        optimizer.zero_grad()
        logits = model(data.x, data.edge_index)
        F.cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
