# An encoder with no labels, and then a linear classifier on its embeddings.
import argparse

import torch
import torch.nn.functional as F
from torch_geometric.nn import GCN

from gnnguard_audit.data.generated import node_graph

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
torch.manual_seed(parser.parse_args().seed)
data = node_graph(400, features=60, degree=8)

encoder = GCN(60, 32, 2, 16)
optimizer = torch.optim.Adam(encoder.parameters(), lr=0.02)
for _ in range(25):
    optimizer.zero_grad()
    z = encoder(data.x, data.edge_index)
    source, near = z[data.edge_index]
    far = z[torch.randint(len(z), (len(source),))]
    (-F.logsigmoid((source * near).sum(1)) - F.logsigmoid(-(source * far).sum(1))).mean().backward()
    optimizer.step()
torch.save(encoder.state_dict(), "encoder.pt")

z, probe = encoder(data.x, data.edge_index).detach(), torch.nn.Linear(16, 5)
optimizer = torch.optim.Adam(probe.parameters(), lr=0.1)
for _ in range(20):
    optimizer.zero_grad()
    F.cross_entropy(probe(z[data.train_mask]), data.y[data.train_mask]).backward()
    optimizer.step()
