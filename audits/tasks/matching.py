"""One encoder for both graphs of a pair, and a score from the distance between them."""

import torch
import torch.nn.functional as F
from torch_geometric.data import Batch
from torch_geometric.nn import GCNConv, global_mean_pool

from gnnguard_audit.data.generated import graph_pairs


def load():
    return graph_pairs(100, pairs=400)


class Matcher(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = GCNConv(8, 16), torch.nn.Linear(16, 1)

    def embed(self, x, edge_index, batch):
        return global_mean_pool(self.conv(x, edge_index).relu(), batch)

    def forward(self, x_1, edge_index_1, batch_1, x_2, edge_index_2, batch_2):
        gap = self.embed(x_1, edge_index_1, batch_1) - self.embed(x_2, edge_index_2, batch_2)
        return self.head(gap.abs()).sigmoid().squeeze(-1)


def build():
    return Matcher()


def train(model, splits):
    firsts, seconds, scores = zip(*splits["train"], strict=True)
    a, b = Batch.from_data_list(firsts), Batch.from_data_list(seconds)
    scores = torch.tensor(scores, device=a.x.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    for _ in range(50):
        optimizer.zero_grad()
        F.mse_loss(model(a.x, a.edge_index, a.batch, b.x, b.edge_index, b.batch), scores).backward()
        optimizer.step()
