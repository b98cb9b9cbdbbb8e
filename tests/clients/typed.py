"""Clients that classify the nodes or the graphs of HeteroData."""

from functools import partial

import torch
from torch import nn
from torch_geometric.data import HeteroData
from torch_geometric.nn import GATConv, HeteroConv, HGTConv, Linear, SAGEConv, global_mean_pool, to_hetero
from torch_geometric.transforms import ToUndirected

from .base import (
    SAGE,
    add_masks,
    alike,
    binary_loss,
    features,
    graphs_client,
    masked_client,
    seeded,
    split_graphs,
)

DICTS = ("x_dict", "edge_index_dict")
WIDTHS = {"account": 6, "merchant": 4, "device": 3}
PAYS, PAID = ("account", "pays", "merchant"), ("merchant", "rev_pays", "account")
USES, USED = ("account", "uses", "device"), ("device", "rev_uses", "account")
METADATA = (list(WIDTHS), [PAYS, USES, PAID, USED])


def load_accounts(classes, edge_attr=False):
    g, data = seeded(20), HeteroData()
    sizes = {"account": 180, "merchant": 40, "device": 50}
    groups = {kind: torch.randint(classes, (n,), generator=g) for kind, n in sizes.items()}
    for kind, width in WIDTHS.items():
        data[kind].x = features(groups[kind], width, g)
    for relation in (PAYS, USES):
        data[relation].edge_index = alike(groups["account"], groups[relation[2]], g, 0.15, 0.01)
        if edge_attr:
            data[relation].edge_attr = torch.rand(data[relation].num_edges, 2, generator=g)
    data["account"].y = groups["account"]
    add_masks(data["account"], 180, g)
    return ToUndirected()(data)


def load_bare_devices():
    data = load_accounts(3, edge_attr=True)
    del data["device"].x
    data["device"].num_nodes, data["device"].node_id = 50, torch.arange(50)
    return data


def basket(g):
    data, y = HeteroData(), torch.randint(2, (1,), generator=g)
    accounts, merchants = torch.randint(3, 7, (2,), generator=g).tolist()
    data["account"].x = torch.randn(accounts, 6, generator=g)
    data["merchant"].x = features(y.expand(merchants), 4, g)
    payees = torch.randint(merchants, (accounts,), generator=g)
    data[PAYS].edge_index = torch.stack([torch.arange(accounts), payees])
    data[PAID].edge_index = data[PAYS].edge_index.flip(0)
    data.y = y
    return data


def build_fraud():
    return to_hetero(SAGE((-1, -1), 1), METADATA, aggr="sum")


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.devices = nn.Embedding(50, WIDTHS["device"])
        self.conv = HeteroConv(
            {
                (source, name, target): GATConv(
                    (WIDTHS[source], WIDTHS[target]), 16, edge_dim=2, add_self_loops=False
                )
                for source, name, target in METADATA[1]
            }
        )
        self.head = nn.Linear(16 + WIDTHS["account"], 3)

    def forward(self, data):
        x_dict = {**data.x_dict, "device": self.devices(data["device"].node_id)}
        out = self.conv(x_dict, data.edge_index_dict, edge_attr_dict=data.edge_attr_dict)
        return self.head(torch.cat([out["account"].relu(), x_dict["account"]], dim=1))


class HGT(nn.Module):
    def __init__(self):
        super().__init__()
        self.inputs = nn.ModuleDict({kind: Linear(width, 16) for kind, width in WIDTHS.items()})
        self.conv, self.head = HGTConv(16, 16, METADATA, heads=2), Linear(16, 3)

    def forward(self, x_dict, edge_index_dict):
        x_dict = {kind: self.inputs[kind](x).relu() for kind, x in x_dict.items()}
        return self.head(self.conv(x_dict, edge_index_dict)["account"])


class Baskets(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = HeteroConv({PAYS: SAGEConv((6, 4), 16), PAID: SAGEConv((4, 6), 16)})
        self.head = nn.Linear(32, 2)

    def forward(self, x_dict, edge_index_dict, batch_dict):
        out = self.conv(x_dict, edge_index_dict)
        pooled = [global_mean_pool(out[kind].relu(), batch_dict[kind]) for kind in ("account", "merchant")]
        return self.head(torch.cat(pooled, dim=1))


CLIENTS = {
    "fraud": masked_client(
        "node-classification",
        partial(load_accounts, 2),
        build_fraud,
        DICTS,
        "account",
        loss=binary_loss,
        epochs=15,
    ),
    "hetero-conv": masked_client(
        "node-classification", load_bare_devices, Attention, (), "account", epochs=15
    ),
    "hgt": masked_client("node-classification", partial(load_accounts, 3), HGT, DICTS, "account", epochs=12),
    "hetero-graphs": graphs_client(
        "graph-classification", partial(split_graphs, basket, 21), Baskets, (*DICTS, "batch_dict"), epochs=4
    ),
}
