"""An encoder and a dot-product decoder, as in PyG's link prediction example."""

import torch
import torch.nn.functional as F
from torch_geometric.nn import GCNConv

from gnnguard_audit.data.generated import link_graph


def load():
    return link_graph(500)


class LinkPredictor(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = GCNConv(200, 32), GCNConv(32, 16)

    def forward(self, x, edge_index, edge_label_index):
        z = self.conv2(self.conv1(x, edge_index).relu(), edge_index)
        return (z[edge_label_index[0]] * z[edge_label_index[1]]).sum(-1)


def build():
    return LinkPredictor()


def train(model, splits):
    data = splits["train"]
    links = data.edge_label_index
    labels = torch.cat([data.edge_label, torch.zeros_like(data.edge_label)])
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(40):
        optimizer.zero_grad()
        pairs = torch.cat([links, torch.randint_like(links, data.num_nodes)], 1)
        F.binary_cross_entropy_with_logits(model(data.x, data.edge_index, pairs), labels).backward()
        optimizer.step()
