"""Clients that learn embeddings of nodes without labels."""

import torch
from torch import nn
from torch_geometric.nn import VGAE, DeepGraphInfomax, GCNConv

from .base import Client, communities, seeded, split_links, steps
from .nodes import load_classes


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.act = GCNConv(8, 16), nn.PReLU(16)

    def forward(self, x, edge_index):
        return self.act(self.conv(x, edge_index))


def summary(z, *args, **kwargs):
    return z.mean(dim=0).sigmoid()


def corruption(x, edge_index):
    return x[torch.randperm(len(x))], edge_index


def build_dgi():
    return DeepGraphInfomax(16, Encoder(), summary, corruption)


def train_dgi(model, data):
    for _ in steps(model, range(25)):
        model.loss(*model(data.x, data.edge_index)).backward()


@torch.no_grad()
def answer_dgi(model, data):
    return model.eval()(data.x, data.edge_index)[0]


def load_gae():
    g = seeded(50)
    return split_links(
        communities(g), g, is_undirected=True, split_labels=True, add_negative_train_samples=False
    )


class VariationalEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared, self.mu, self.logstd = Encoder(), GCNConv(16, 8), GCNConv(16, 8)

    def forward(self, x, edge_index):
        x = self.shared(x, edge_index)
        return self.mu(x, edge_index), self.logstd(x, edge_index)


def build_gae():
    return VGAE(VariationalEncoder())


def train_gae(model, data):
    graph = data["train"]
    for _ in steps(model, range(20)):
        z = model.encode(graph.x, graph.edge_index)
        (model.recon_loss(z, graph.pos_edge_label_index) + model.kl_loss() / graph.num_nodes).backward()


@torch.no_grad()
def answer_gae(model, data):
    return model.eval().encode(data["train"].x, data["train"].edge_index)


CLIENTS = {
    "dgi": Client("embedding", load_classes, build_dgi, train_dgi, answer_dgi),
    "gae": Client("embedding", load_gae, build_gae, train_gae, answer_gae),
}
