# PyG's GAE, with the split as the data set's transform.
import argparse
import random

import torch
import torch_geometric.transforms as T
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GAE, GCN

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
torch.manual_seed(args.seed)
random.seed(args.seed)

split = T.RandomLinkSplit(0.05, 0.1, is_undirected=True, split_labels=True, add_negative_train_samples=False)
dataset = Planetoid("data/Planetoid", "Cora", transform=split)
train_data, val_data, test_data = dataset[0]

model = GAE(GCN(train_data.num_features, 16, 2, 16))
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for _ in range(20):
    optimizer.zero_grad()
    z = model.encode(train_data.x, train_data.edge_index)
    links = train_data.pos_edge_label_index
    model.recon_loss(z, links, torch.randint_like(links, train_data.num_nodes)).backward()
    optimizer.step()
torch.save(model.state_dict(), "gae.pt")
