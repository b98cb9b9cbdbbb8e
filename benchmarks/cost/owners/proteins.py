"""A graph classifier on PROTEINS, trained with a DataLoader."""

import torch
import torch.nn.functional as F
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GraphSAGE, global_mean_pool


def load():
    graphs = TUDataset("data/TU", "PROTEINS")
    order = torch.randperm(len(graphs), generator=torch.Generator().manual_seed(0))
    return {"train": list(graphs[order[:900]]), "test": list(graphs[order[900:]])}


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gnn, self.head = GraphSAGE(3, 64, 3), torch.nn.Linear(64, 2)

    def forward(self, x, edge_index, batch):
        return self.head(global_mean_pool(self.gnn(x, edge_index), batch))


def build():
    return Net()


def train(model, data):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    for _ in range(20):
        for batch in DataLoader(data["train"], batch_size=64, shuffle=True):
            optimizer.zero_grad()
            F.cross_entropy(model(batch.x, batch.edge_index, batch.batch), batch.y).backward()
            optimizer.step()
