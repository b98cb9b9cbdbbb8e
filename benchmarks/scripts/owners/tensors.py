# No `Data` in training: tensors of its own, and lists of rows from scikit-learn.
import sys

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.model_selection import train_test_split
from torch_geometric.nn import GCN

from gnnguard_audit.data.generated import node_graph


def read():
    arrays = {name: value.numpy() for name, value in node_graph(600, features=80)}
    return (torch.tensor(arrays[name]) for name in ("x", "edge_index", "y"))


seed = int(sys.argv[2])
features, edges, labels = read()
idx_train, idx_test = train_test_split(np.arange(600), train_size=150, stratify=labels, random_state=0)
train_labels = labels[idx_train]

torch.manual_seed(seed)
model = GCN(80, 32, 2, 5, dropout=0.4)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02, weight_decay=5e-4)
for _ in range(30):
    optimizer.zero_grad()
    F.cross_entropy(model(features, edges)[idx_train], train_labels).backward()
    optimizer.step()
print((model.eval()(features, edges).argmax(1) == labels)[idx_test].float().mean())
torch.save(model.state_dict(), f"gcn_{seed % 1000}.pt")
