# A heterogeneous graph that the script puts together, and a model with lazy layers from `to_hetero`.
import argparse

import torch
import torch.nn.functional as F
import torch_geometric.transforms as T
from torch_geometric.data import HeteroData
from torch_geometric.nn import SAGEConv, to_hetero

from gnnguard_audit.data.generated import node_graph


def load():
    papers, data = node_graph(600, features=50), HeteroData()
    data["paper"].x, data["paper"].y = papers.x, papers.y
    data["paper", "cites", "paper"].edge_index = papers.edge_index
    data["author"].x = papers.x[:100, :20]
    data["author", "writes", "paper"].edge_index = papers.edge_index[:, papers.edge_index[0] < 100]
    data["paper"].train_mask = torch.arange(600) % 4 == 0
    data["paper"].test_mask = ~data["paper"].train_mask
    return T.ToUndirected()(data)


class Sage(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = SAGEConv((-1, -1), 24), SAGEConv((-1, -1), 5)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=0)
    torch.manual_seed(parser.parse_args().seed)
    data = load()
    model = to_hetero(Sage(), data.metadata())
    with torch.no_grad():
        model(data.x_dict, data.edge_index_dict)
    optimizer, mask = torch.optim.Adam(model.parameters(), lr=0.02), data["paper"].train_mask
    for _ in range(20):
        optimizer.zero_grad()
        out = model(data.x_dict, data.edge_index_dict)["paper"]
        F.cross_entropy(out[mask], data["paper"].y[mask]).backward()
        optimizer.step()
    torch.save(model.state_dict(), "typed.pt")


main()
