"""What a client is, and the generators, layers and loops that several clients share."""

import random
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import SAGEConv
from torch_geometric.transforms import RandomLinkSplit
from torch_geometric.utils import to_undirected

PARTS = ("train", "val", "test")


@dataclass(frozen=True)
class Client:
    """`answer` gives the model's own outputs, in eval mode, on the test items in their natural order."""

    task: str
    load: Callable[[], Any]
    build: Callable[[], nn.Module]
    train: Callable[[nn.Module, Any], None]
    answer: Callable[[nn.Module, Any], torch.Tensor]


def seeded(seed):
    return torch.Generator().manual_seed(seed)


def noisy(values, g, scale=1.0):
    return values + scale * torch.randn(values.shape, generator=g)


def with_gaps(y, g):
    return y.masked_fill(torch.rand(y.shape, generator=g) < 0.15, float("nan"))


def features(groups, width, g, scale=0.6):
    return noisy(F.one_hot(groups, width).float(), g, scale)


def alike(left, right, g, inside=0.08, across=0.004):
    """Draw edges that mostly join nodes of the same group."""
    chance = torch.where(left[:, None] == right, inside, across)
    return (torch.rand(chance.shape, generator=g) < chance).nonzero().t().contiguous()


def communities(g, n=200):
    y = torch.randint(4, (n,), generator=g)
    edges = alike(y, y, g, inside=20 / n, across=0.6 / n)
    return Data(x=features(y, 8, g), edge_index=to_undirected(edges[:, edges[0] < edges[1]]), y=y)


def add_masks(store, n, g):
    rank = torch.randperm(n, generator=g) / n
    store.train_mask, store.val_mask, store.test_mask = rank < 0.5, (rank >= 0.5) & (rank < 0.7), rank >= 0.7
    return store


def split_graphs(make, seed):
    g = seeded(seed)
    graphs = [make(g) for _ in range(150)]
    return {"train": graphs[:90], "val": graphs[90:105], "test": graphs[105:]}


@contextmanager
def borrowed_generators(g):
    """Seed the global generators that PyG's transforms draw from, and put them back afterwards."""
    seed, state = int(torch.randint(2**31, (), generator=g)), random.getstate()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        try:
            yield
        finally:
            random.setstate(state)


def split_links(data, g, **options):
    with borrowed_generators(g):
        return dict(zip(PARTS, RandomLinkSplit(num_val=0.1, num_test=0.2, **options)(data), strict=True))


class SAGE(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv1 = SAGEConv(inputs, 16)
        self.conv2 = SAGEConv(inputs if inputs == (-1, -1) else 16, outputs)

    def forward(self, x, edge_index):
        return self.conv2(self.conv1(x, edge_index).relu(), edge_index)


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 16), nn.ReLU(), nn.Linear(16, outputs))


def call(model, data, reads):
    """Pass the named attributes of the data to the model, or the data itself when none is named."""
    return model(*(getattr(data, name) for name in reads)) if reads else model(data)


def binary_loss(out, y):
    known = ~y.isnan()
    return F.binary_cross_entropy_with_logits(out.view_as(y)[known], y[known].float())


def squared_loss(out, y):
    known = ~y.isnan()
    return F.mse_loss(out.view_as(y)[known], y[known])


def steps(model, batches, lr=0.02):
    """Yield each batch, and take a step of Adam on the gradients that the caller has left."""
    model.train()
    optimizer = torch.optim.Adam(model.parameters(), lr=lr)
    for batch in batches:
        optimizer.zero_grad()
        yield batch
        optimizer.step()


def epochs_of(loader, epochs):
    return (batch for _ in range(epochs) for batch in loader)


def train_graphs(model, data, reads=(), loss=F.cross_entropy, epochs=7, batch_size=30, lr=0.02):
    loader = DataLoader(data["train"], batch_size=batch_size, shuffle=True)
    for batch in steps(model, epochs_of(loader, epochs), lr):
        loss(call(model, batch, reads), batch.y).backward()


@torch.no_grad()
def answer_graphs(model, data, reads=()):
    model.eval()
    return torch.cat([call(model, batch, reads) for batch in DataLoader(data["test"], batch_size=32)])


def masked(model, data, reads, target, mask):
    """Give the outputs and the labels under a mask, which lies on the target type of typed data."""
    out, store = call(model, data, reads), data[target] if target else data
    out = out[target] if isinstance(out, dict) else out
    return out[store[mask]], store["y" if "y" in store else "edge_label"][store[mask]]


def train_masked(model, data, reads=(), target=None, loss=F.cross_entropy, epochs=25):
    with torch.no_grad():
        call(model, data, reads)  # The first call gives lazy layers their shapes.
    for _ in steps(model, range(epochs)):
        loss(*masked(model, data, reads, target, "train_mask")).backward()


@torch.no_grad()
def answer_masked(model, data, reads=(), target=None):
    return masked(model.eval(), data, reads, target, "test_mask")[0]


def graphs_client(task, load, build, reads=(), **options):
    train = partial(train_graphs, reads=reads, **options)
    return Client(task, load, build, train, partial(answer_graphs, reads=reads))


def masked_client(task, load, build, reads=(), target=None, **options):
    train = partial(train_masked, reads=reads, target=target, **options)
    return Client(task, load, build, train, partial(answer_masked, reads=reads, target=target))
