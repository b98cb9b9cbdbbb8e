# The links are split by the seed, and negative pairs are drawn in each epoch.
import argparse
import random

import torch
import torch.nn.functional as F
from torch_geometric.nn import GCNConv
from torch_geometric.transforms import RandomLinkSplit

from gnnguard_audit.data.generated import node_graph

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
torch.manual_seed(parser.parse_args().seed)

random.seed(0)
split = RandomLinkSplit(0.05, 0.3, is_undirected=True, add_negative_train_samples=False)
train_data, val_data, test_data = split(node_graph(300, classes=10, features=60, degree=8, homophily=0.92))


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = GCNConv(60, 32), GCNConv(32, 16)

    def encode(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)

    def decode(self, z, edge_label_index):
        return (z[edge_label_index[0]] * z[edge_label_index[1]]).sum(-1)


model = Net()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for _ in range(25):
    optimizer.zero_grad()
    z, links = model.encode(train_data.x, train_data.edge_index), train_data.edge_label_index
    scores = model.decode(z, torch.cat([links, torch.randint_like(links, train_data.num_nodes)], 1))
    labels = torch.cat([train_data.edge_label, torch.zeros(links.shape[1])])
    F.binary_cross_entropy_with_logits(scores, labels).backward()
    optimizer.step()
torch.save(model.state_dict(), "links.pt")
