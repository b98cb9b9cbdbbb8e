"""Plain PyTorch Geometric, as a competent user writes it: the baseline for speed, and a trainer apart from
the pool."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv

from gnnguard_audit.networks.network import STOCK
from gnnguard_audit.settings.recipe import Architecture, Training


def stock_model(architecture: Architecture, features: int, outputs: int | None) -> torch.nn.Module:
    a = architecture
    heads = {"heads": a.heads} if a.kind == "gat" else {}
    return STOCK[a.kind](features, a.hidden, a.layers, outputs, a.dropout, **heads)


@contextmanager
def cached(model: torch.nn.Module) -> Iterator[None]:
    """While the graph stays the same, a GCN need normalise it only once."""
    convs = [part for part in model.modules() if isinstance(part, GCNConv)]
    for conv in convs:
        conv.cached = True
    yield
    for conv in convs:
        conv.cached, conv._cached_edge_index = False, None


def train_node_classifier(
    data: Data, architecture: Architecture, training: Training, seed: int
) -> torch.nn.Module:
    torch.manual_seed(seed)
    model = stock_model(architecture, data.num_features, int(data.y.max()) + 1).to(data.x.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=training.lr, weight_decay=training.weight_decay)
    with cached(model):
        for _ in range(training.epochs):
            optimizer.zero_grad()
            F.cross_entropy(
                model(data.x, data.edge_index)[data.train_mask], data.y[data.train_mask]
            ).backward()
            optimizer.step()
    return model.eval()
