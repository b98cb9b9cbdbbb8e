"""Clients that answer for the nodes of graphs with one type of node."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.loader import RandomNodeLoader
from torch_geometric.nn import GCNConv, RGCNConv
from torch_geometric.transforms import ToSparseTensor

from .base import (
    SAGE,
    Client,
    add_masks,
    answer_masked,
    binary_loss,
    communities,
    epochs_of,
    graphs_client,
    masked_client,
    noisy,
    seeded,
    squared_loss,
    steps,
    with_gaps,
)

PLAIN = ("x", "edge_index")
TAGS = torch.tensor([[1.0, 0, 1], [0, 1, 1], [1, 1, 0], [0, 0, 0]])
TARGETS = torch.tensor([[-1.5, 2.0], [-0.5, 0.0], [0.5, 3.0], [1.5, 1.0]])


def load_classes():
    g = seeded(10)
    return add_masks(communities(g), 200, g)


def load_labels():
    data = load_classes()
    data.y = with_gaps(TAGS[data.y], seeded(11))
    return data


def load_targets():
    data, g = load_classes(), seeded(12)
    data.y = with_gaps(noisy(TARGETS[data.y], g, 0.2), g)
    return data


def load_several():
    g = seeded(13)
    graphs = [communities(g, n) for n in (34, 40, 36, 38, 30, 32, 35)]
    for graph in graphs:
        graph.y = TAGS[graph.y]
    return {"train": graphs[:4], "val": graphs[4:5], "test": graphs[5:]}


def load_relations():
    """Edges of the first two types mostly stay within a class, and those of the third are random."""
    data, g = load_classes(), seeded(14)
    data.edge_type = torch.cat([torch.randint(2, (data.num_edges,), generator=g), torch.full((400,), 2)])
    data.edge_index = torch.cat([data.edge_index, torch.randint(200, (2, 400), generator=g)], dim=1)
    return data


def load_sparse():
    return ToSparseTensor(layout=torch.sparse_csr)(load_classes())


class RGCN(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = RGCNConv(8, 16, 3), RGCNConv(16, 4, 3)

    def forward(self, x, edge_index, edge_type):
        x = self.conv1(x, edge_index, edge_type).relu()
        return F.log_softmax(self.conv2(x, edge_index, edge_type), dim=1)


class SparseGCN(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = GCNConv(8, 16), GCNConv(16, 4)

    def forward(self, x, adj_t):
        x = F.dropout(self.conv1(x, adj_t).relu(), 0.2, self.training)
        return self.conv2(x, adj_t)


def train_clusters(model, data):
    for part in steps(model, epochs_of(RandomNodeLoader(data, num_parts=2, shuffle=True), 15)):
        out = model(part.x, part.edge_index)
        F.cross_entropy(out[part.train_mask], part.y[part.train_mask]).backward()


CLIENTS = {
    "node-labels": masked_client(
        "node-classification", load_labels, partial(SAGE, 8, 3), PLAIN, loss=binary_loss
    ),
    "node-targets": masked_client(
        "node-regression", load_targets, partial(SAGE, 8, 2), PLAIN, loss=squared_loss
    ),
    "several-graphs": graphs_client(
        "node-classification",
        load_several,
        partial(SAGE, 8, 3),
        PLAIN,
        loss=binary_loss,
        epochs=12,
        batch_size=2,
    ),
    "rgcn": masked_client(
        "node-classification", load_relations, RGCN, (*PLAIN, "edge_type"), loss=F.nll_loss, epochs=20
    ),
    "sparse": masked_client("node-classification", load_sparse, SparseGCN, ("x", "adj_t"), epochs=20),
    "clusters": Client(
        "node-classification",
        load_classes,
        partial(SAGE, 8, 4),
        train_clusters,
        partial(answer_masked, reads=PLAIN),
    ),
}
