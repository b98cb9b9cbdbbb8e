"""Clients that score pairs of users and items, or the triples of a knowledge graph."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GAE, LightGCN, RGCNConv, TransE, to_hetero
from torch_geometric.transforms import ToUndirected
from torch_geometric.utils import to_undirected

from .base import PARTS, SAGE, Client, alike, binary_loss, epochs_of, seeded, split_links, steps

USERS, ITEMS, ENTITIES, RELATIONS = 100, 80, 150, 3
RATES, RATED = ("user", "rates", "item"), ("item", "rev_rates", "user")
METADATA = (["user", "item"], [RATES, RATED])


def load_purchases(**options):
    g, data = seeded(30), HeteroData()
    for kind, n in (("user", USERS), ("item", ITEMS)):
        data[kind].num_nodes, data[kind].node_id = n, torch.arange(n)
    data[RATES].edge_index = alike(torch.arange(USERS) % 5, torch.arange(ITEMS) % 5, g, 0.6, 0.005)
    return split_links(ToUndirected()(data), g, edge_types=RATES, rev_edge_types=RATED, **options)


def load_numbered():
    """Number the items after the users. The training split's labelled pairs are all positive."""
    shift = torch.tensor([[0], [USERS]])
    return {
        part: Data(
            edge_index=to_undirected(split[RATES].edge_index + shift),
            edge_label_index=split[RATES].edge_label_index + shift,
            edge_label=split[RATES].edge_label,
            num_nodes=USERS + ITEMS,
        )
        for part, split in load_purchases(add_negative_train_samples=False).items()
    }


def train_lightgcn(model, data):
    graph = data["train"]
    positive = graph.edge_label_index[:, graph.edge_label == 1]
    for _ in steps(model, range(20), lr=0.05):
        negative = torch.stack([positive[0], torch.randint(USERS, USERS + ITEMS, positive[0].shape)])
        pairs = torch.cat([positive, negative], dim=1)
        model.recommendation_loss(*model(graph.edge_index, pairs).chunk(2), node_id=pairs.unique()).backward()


@torch.no_grad()
def answer_lightgcn(model, data):
    return model.eval()(data["train"].edge_index, data["test"].edge_label_index)


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(USERS, 16), nn.Embedding(ITEMS, 16)
        for table in (self.users, self.items):
            nn.init.normal_(table.weight, std=0.1)
        self.gnn = to_hetero(SAGE(16, 16), METADATA)

    def forward(self, data):
        x_dict = {"user": self.users(data["user"].node_id), "item": self.items(data["item"].node_id)}
        z = self.gnn(x_dict, data.edge_index_dict)
        user, item = data[RATES].edge_label_index
        return (z["user"][user] * z["item"][item]).sum(dim=-1)


def train_recommender(model, data):
    for _ in steps(model, range(20)):
        binary_loss(model(data["train"]), data["train"][RATES].edge_label).backward()


@torch.no_grad()
def answer_recommender(model, data):
    asked = data["train"].clone()
    asked[RATES].edge_label_index = data["test"][RATES].edge_label_index
    return model.eval()(asked)


def load_triples():
    """The entities lie in fifteen groups, and each relation leads a fixed number of groups along."""
    g, groups = seeded(31), torch.arange(ENTITIES) % 15
    edges = [alike(groups + step, groups, g, 0.5, 0.0) for step in (5, 10, -5)]
    edge_index = torch.cat(edges, dim=1)
    edge_type = torch.cat([torch.full_like(pairs[0], r) for r, pairs in enumerate(edges)])
    order = torch.randperm(len(edge_type), generator=g)
    return {
        part: Data(edge_index=edge_index[:, chosen], edge_type=edge_type[chosen], num_nodes=ENTITIES)
        for part, chosen in zip(PARTS, order.tensor_split([-200, -120]), strict=True)
    }


def train_transe(model, data):
    (head, tail), relation = data["train"].edge_index, data["train"].edge_type
    loader = model.loader(head, relation, tail, batch_size=600, shuffle=True)
    for triples in steps(model, epochs_of(loader, 25), lr=0.1):
        model.loss(*triples).backward()


@torch.no_grad()
def answer_transe(model, data):
    head, tail = data["test"].edge_index
    return model.eval()(head, data["test"].edge_type, tail)


def load_relational():
    """Lay the triples out as RelLinkPredDataset does."""
    splits = load_triples()
    edge_index, edge_type = splits["train"].edge_index, splits["train"].edge_type
    data = Data(num_nodes=ENTITIES, edge_index=torch.cat([edge_index, edge_index.flip(0)], dim=1))
    data.edge_type = torch.cat([edge_type, edge_type + RELATIONS])
    for name, split in zip(("train", "valid", "test"), splits.values(), strict=True):
        data[f"{name}_edge_index"], data[f"{name}_edge_type"] = split.edge_index, split.edge_type
    return data


class RelationalEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.node_emb = nn.Parameter(0.3 * torch.randn(ENTITIES, 16))
        self.conv = RGCNConv(16, 16, 2 * RELATIONS)

    def forward(self, edge_index, edge_type):
        return self.conv(self.node_emb, edge_index, edge_type)


class DistMultDecoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.rel_emb = nn.Parameter(0.3 * torch.randn(RELATIONS, 16))

    def forward(self, z, edge_index, edge_type):
        return (z[edge_index[0]] * self.rel_emb[edge_type] * z[edge_index[1]]).sum(dim=1)


def build_distmult():
    return GAE(RelationalEncoder(), DistMultDecoder())


def train_distmult(model, data):
    head, tail = data.train_edge_index
    for _ in steps(model, range(30), lr=0.03):
        z = model.encode(data.edge_index, data.edge_type)
        true = model.decode(z, data.train_edge_index, data.train_edge_type)
        false = model.decode(z, torch.stack([head, torch.randint_like(tail, ENTITIES)]), data.train_edge_type)
        (F.softplus(-true) + F.softplus(false)).mean().backward()


@torch.no_grad()
def answer_distmult(model, data):
    z = model.eval().encode(data.edge_index, data.edge_type)
    return model.decode(z, data.test_edge_index, data.test_edge_type)


CLIENTS = {
    "lightgcn": Client(
        "link-prediction",
        load_numbered,
        partial(LightGCN, USERS + ITEMS, 16, 2),
        train_lightgcn,
        answer_lightgcn,
    ),
    "hetero-links": Client(
        "link-prediction",
        partial(load_purchases, disjoint_train_ratio=0.3),
        Recommender,
        train_recommender,
        answer_recommender,
    ),
    "transe": Client(
        "link-prediction",
        load_triples,
        partial(TransE, ENTITIES, RELATIONS, 16, p_norm=2),
        train_transe,
        answer_transe,
    ),
    "distmult": Client("link-prediction", load_relational, build_distmult, train_distmult, answer_distmult),
}
