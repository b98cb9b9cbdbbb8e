"""A GCN with mean pooling, trained with a DataLoader."""

import torch
import torch.nn.functional as F
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv, global_mean_pool

from gnnguard_audit.data.generated import small_graphs


def load():
    return small_graphs(240)


class GraphClassifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2, self.head = GCNConv(8, 32), GCNConv(32, 32), torch.nn.Linear(32, 3)

    def forward(self, x, edge_index, batch):
        nodes = self.conv2(self.conv1(x, edge_index).relu(), edge_index).relu()
        return self.head(global_mean_pool(nodes, batch))


def build():
    return GraphClassifier()


def train(model, splits):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(15):
        for batch in DataLoader(splits["train"], batch_size=64, shuffle=True):
            optimizer.zero_grad()
            F.cross_entropy(model(batch.x, batch.edge_index, batch.batch), batch.y).backward()
            optimizer.step()
