"""Clients that answer once for each small graph."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GINEConv, GraphConv, global_mean_pool
from torch_geometric.utils import scatter, to_undirected

from .base import (
    Client,
    answer_graphs,
    binary_loss,
    features,
    graphs_client,
    mlp,
    noisy,
    split_graphs,
    squared_loss,
    train_graphs,
    with_gaps,
)

MOLECULE = ("x", "edge_index", "edge_attr", "batch")
CONFORMER = ("z", "pos", "batch")


def molecule(g):
    """Draw a tree of atoms with three integer columns for each atom and two for each bond."""
    n = int(torch.randint(6, 12, (), generator=g))
    child = torch.arange(1, n)
    parent = (torch.rand(n - 1, generator=g) * child).long()
    x = torch.stack([torch.randint(size, (n,), generator=g) for size in (4, 3, 2)], dim=1)
    bonds = torch.stack([torch.randint(size, (n - 1,), generator=g) for size in (3, 2)], dim=1)
    edge_index, edge_attr = to_undirected(torch.stack([parent, child]), bonds)
    y = 35 + 8 * x[:, 0].float().mean() + 3 * bonds[:, 0].float().mean()
    return Data(x=x, edge_index=edge_index, edge_attr=edge_attr, y=noisy(y.view(1), g, 0.3))


def assayed(g):
    data = molecule(g)
    data.y = with_gaps((F.one_hot(data.x[:, 0], 4).float().mean(0, keepdim=True) > 0.24).float(), g)
    return data


def conformer(g):
    n = int(torch.randint(5, 10, (), generator=g))
    z = torch.tensor([1, 6, 7, 8])[torch.randint(4, (n,), generator=g)]
    pos = torch.randn(n, 3, generator=g) * (0.4 + torch.rand((), generator=g))
    return Data(z=z, pos=pos, y=torch.tensor([[-400 * z.float().mean(), 0.01 * torch.pdist(pos).mean()]]))


def described(g):
    data, u = molecule(g), torch.randn(1, 3, generator=g)
    atoms = data.x[:, 0]
    y = 2 * (atoms.float().mean() - 1.5) + u[:, 0] - 0.5 * u[:, 1]
    smiles = "".join("CNOS"[atom] for atom in atoms)
    return Data(x=features(atoms, 4, g, 0.1), edge_index=data.edge_index, u=u, smiles=smiles, y=y)


def classed(g):
    data, y = molecule(g), torch.randint(3, (1,), generator=g)
    return Data(x=features(y.expand(data.num_nodes), 4, g), edge_index=data.edge_index, y=y)


class Columns(nn.Module):
    def __init__(self, *sizes):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(size, 16) for size in sizes)
        for table in self.tables:
            nn.init.xavier_uniform_(table.weight)

    def forward(self, x):
        return sum(table(x[:, i]) for i, table in enumerate(self.tables))


class GINE(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.atoms, self.bonds = Columns(4, 3, 2), Columns(3, 2)
        self.conv = GINEConv(mlp(16, 16))
        self.head = nn.Linear(16, outputs)

    def forward(self, x, edge_index, edge_attr, batch):
        x = self.atoms(x)
        return self.head(global_mean_pool(x + self.conv(x, edge_index, self.bonds(edge_attr)), batch))


class Toxicity(nn.Module):
    def __init__(self):
        super().__init__()
        self.gnn = GINE(4)

    def forward(self, data):
        return self.gnn(data.x, data.edge_index, data.edge_attr, data.batch)


class Distances(nn.Module):
    """The mean and spread of the labels are buffers, so the outputs are in the labels' units."""

    def __init__(self):
        super().__init__()
        self.atoms, self.filter, self.head = nn.Embedding(10, 16), nn.Linear(8, 16), mlp(32, 2)
        self.register_buffer("centres", torch.linspace(0, 4, 8))
        self.register_buffer("mean", torch.zeros(2))
        self.register_buffer("std", torch.ones(2))

    def forward(self, z, pos, batch):
        near = (torch.cdist(pos, pos) < 4) & (batch[:, None] == batch)
        row, col = near.fill_diagonal_(False).nonzero().t()
        distance = (pos[row] - pos[col]).norm(dim=1, keepdim=True)
        x = self.atoms(z)
        messages = x[col] * self.filter(torch.exp(-((distance - self.centres) ** 2)))
        x = torch.cat([x, scatter(messages, row, dim_size=len(z), reduce="mean")], dim=1)
        return self.head(global_mean_pool(x, batch)) * self.std + self.mean


class Descriptors(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = GraphConv(4, 16), mlp(16 + 3, 1)

    def forward(self, data):
        x = global_mean_pool(self.conv(data.x, data.edge_index).relu(), data.batch)
        return self.head(torch.cat([x, data.u], dim=1)).squeeze(-1)


def train_molecules(model, data):
    """The model learns standardised labels and is not told their mean and spread."""
    std, mean = torch.std_mean(torch.cat([graph.y for graph in data["train"]]))
    train_graphs(model, data, MOLECULE, lambda out, y: squared_loss(out, (y - mean) / std))


def train_conformers(model, data):
    model.std, model.mean = torch.std_mean(torch.cat([graph.y for graph in data["train"]]), dim=0)
    train_graphs(model, data, CONFORMER, lambda out, y: F.mse_loss(out / model.std, y / model.std))


def build_lightning():
    from .lit import Classifier

    return Classifier()


def train_lightning(model, data):
    from .lit import fit

    fit(model, data["train"])


CLIENTS = {
    "molecules": Client(
        "graph-regression",
        partial(split_graphs, molecule, 1),
        partial(GINE, 1),
        train_molecules,
        partial(answer_graphs, reads=MOLECULE),
    ),
    "toxicity": graphs_client(
        "graph-classification", partial(split_graphs, assayed, 2), Toxicity, loss=binary_loss, lr=0.04
    ),
    "conformers": Client(
        "graph-regression",
        partial(split_graphs, conformer, 3),
        Distances,
        train_conformers,
        partial(answer_graphs, reads=CONFORMER),
    ),
    "descriptors": graphs_client(
        "graph-regression", partial(split_graphs, described, 4), Descriptors, loss=F.mse_loss
    ),
    "lightning": Client(
        "graph-classification",
        partial(split_graphs, classed, 5),
        build_lightning,
        train_lightning,
        partial(answer_graphs, reads=("x", "edge_index", "batch")),
    ),
}
