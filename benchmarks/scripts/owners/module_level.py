# No main(), a forward that reads the global graph, and nothing saved.
import argparse
import os.path as osp

import torch
import torch.nn.functional as F
import torch_geometric.transforms as T
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GCNConv

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
torch.manual_seed(args.seed)

root = osp.join(osp.dirname(osp.realpath(__file__)), "data", "Planetoid")
dataset = Planetoid(root, "Cora", transform=T.NormalizeFeatures())
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
data = dataset[0].to(device)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = GCNConv(dataset.num_features, 16, cached=True)
        self.second = GCNConv(16, dataset.num_classes, cached=True)

    def forward(self):
        hidden = F.dropout(self.first(data.x, data.edge_index).relu(), training=self.training)
        return self.second(hidden, data.edge_index).log_softmax(1)


model = Net().to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.05, weight_decay=1e-4)
for epoch in range(40):
    optimizer.zero_grad()
    loss = F.nll_loss(model()[data.train_mask], data.y[data.train_mask])
    loss.backward()
    optimizer.step()
    print(f"epoch {epoch}: {loss.item():.3f}")
