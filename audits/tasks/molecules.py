"""A model of solubility: integer atoms and bonds behind `Embedding` layers, trained with a DataLoader."""

import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GINEConv, global_mean_pool

ATOMS, CHARGES, BONDS = 8, 3, 3


def load():
    rng = torch.Generator().manual_seed(1)
    effect = torch.randn(ATOMS, ATOMS, generator=rng)

    def molecule():
        size = int(torch.randint(5, 14, (), generator=rng))
        x = torch.stack([torch.randint(count, (size,), generator=rng) for count in (ATOMS, CHARGES)], 1)
        later = torch.arange(1, size)
        tree = torch.stack([later, (torch.rand(size - 1, generator=rng) * later).long()])
        bonds = torch.randint(BONDS, (size - 1,), generator=rng)
        y = effect[x[:, 0], 0].mean() + (effect[x[tree[0], 0], x[tree[1], 0]] * bonds).mean() / 3
        return Data(x, torch.cat([tree, tree.flip(0)], 1), bonds.repeat(2), 3 * y[None] - 2)

    graphs = [molecule() for _ in range(240)]
    return {"train": graphs[:160], "val": graphs[160:180], "test": graphs[180:]}


class Solubility(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.atoms, self.charges, self.bonds = (nn.Embedding(n, width) for n in (ATOMS, CHARGES, BONDS))
        self.conv = GINEConv(nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)))
        self.head = nn.Linear(width, 1)

    def forward(self, x, edge_index, edge_attr, batch):
        atoms = self.atoms(x[:, 0]) + self.charges(x[:, 1])
        return self.head(global_mean_pool(self.conv(atoms, edge_index, self.bonds(edge_attr)).relu(), batch))


def build():
    return Solubility(16)


def build_student():
    return Solubility(40)


def train(model, splits):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(12):
        for batch in DataLoader(splits["train"], batch_size=54, shuffle=True):
            optimizer.zero_grad()
            F.mse_loss(
                model(batch.x, batch.edge_index, batch.edge_attr, batch.batch)[:, 0], batch.y
            ).backward()
            optimizer.step()
