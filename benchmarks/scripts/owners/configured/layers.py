import torch
from torch_geometric.nn import MessagePassing


class MeanConv(MessagePassing):
    def __init__(self, inputs, outputs):
        super().__init__(aggr="mean")
        self.own, self.near = torch.nn.Linear(inputs, outputs), torch.nn.Linear(inputs, outputs)

    def forward(self, x, edge_index):
        return self.own(x) + self.propagate(edge_index, x=self.near(x))


class Sage(torch.nn.Module):
    def __init__(self, inputs, hidden, classes):
        super().__init__()
        self.first, self.second = MeanConv(inputs, hidden), MeanConv(hidden, classes)

    def forward(self, data):
        return self.second(self.first(data.x, data.edge_index).relu(), data.edge_index)
