"""Node classifiers in plain PyG, of the designs in which hidden units are tied together in different ways."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import GAT, GCN, GIN, GCNConv, GraphSAGE

HIDDEN = 32


class Residual(nn.Module):
    def __init__(self, features: int, hidden: int, layers: int, classes: int) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(features, hidden), nn.Linear(hidden, classes)
        self.convs = nn.ModuleList(GCNConv(hidden, hidden) for _ in range(layers))

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        h = self.first(x).relu()
        for conv in self.convs:
            h = h + conv(F.dropout(h, 0.2, self.training), edge_index).relu()
        return self.last(h)


# Each takes the features, the hidden width, the layers and the classes.
DESIGNS = {
    "GCN": partial(GCN, dropout=0.5),
    "GraphSAGE": partial(GraphSAGE, dropout=0.5),
    "GAT": partial(GAT, heads=4),
    "GIN": GIN,
    "residual": Residual,
    "BatchNorm": partial(GCN, norm="batch_norm"),
}


def trained(model: nn.Module, data: Data, epochs: int, weight_decay: float) -> nn.Module:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=weight_decay)
    for _ in range(epochs):
        optimizer.zero_grad()
        F.cross_entropy(model(data.x, data.edge_index)[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
    return model.eval()
