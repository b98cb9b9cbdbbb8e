# A shuffled data set of graphs, cut into loaders.
import argparse

import torch
import torch.nn.functional as F
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import MLP, GINConv, global_mean_pool

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
torch.manual_seed(parser.parse_args().seed)

dataset = TUDataset("data/TU", "PROTEINS").shuffle()
train_loader = DataLoader(dataset[:300], batch_size=64, shuffle=True, num_workers=0)
test_loader = DataLoader(dataset[300:620], batch_size=320)


class GIN(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = GINConv(MLP([dataset.num_features, 32, 32]))
        self.head = MLP([32, 32, dataset.num_classes], norm=None)

    def forward(self, x, edge_index, batch):
        return self.head(global_mean_pool(self.conv(x, edge_index).relu(), batch))


model = GIN()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(8):
    for data in train_loader:
        optimizer.zero_grad()
        F.cross_entropy(model(data.x, data.edge_index, data.batch), data.y).backward()
        optimizer.step()

model.eval()
right = sum(int((model(d.x, d.edge_index, d.batch).argmax(1) == d.y).sum()) for d in test_loader)
print(f"accuracy {right / len(test_loader.dataset):.3f}")
torch.save(model.state_dict(), "gin.pt")
