# Molecules with a number each, in loaders from a helper. The model is saved whole.
import argparse

import torch
import torch.nn.functional as F
from torch_geometric.datasets import MoleculeNet
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GraphConv, global_add_pool


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.out = GraphConv(9, 32), GraphConv(32, 32), torch.nn.Linear(32, 1)

    def forward(self, data):
        x = self.first(data.x.float() / 4, data.edge_index).relu()
        return self.out(global_add_pool(self.second(x, data.edge_index).relu(), data.batch) / 8)


def loaders(dataset):
    parts = torch.utils.data.random_split(dataset, [200, 42, 400], torch.Generator().manual_seed(1))
    return [DataLoader(list(part), 50, shuffle=not number) for number, part in enumerate(parts)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=0)
    torch.manual_seed(parser.parse_args().seed)
    train_loader, val_loader, test_loader = loaders(MoleculeNet("data/MoleculeNet", "freesolv"))
    model = Net()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(12):
        for batch in train_loader:
            optimizer.zero_grad()
            F.mse_loss(model(batch), batch.y).backward()
            optimizer.step()
    torch.save(model, "whole.pt")
