"""LightGCN, which learns a vector for each user and each item. Users are numbered before items."""

import functools
from pathlib import Path

import safetensors.torch
import torch
from torch_geometric.data import Data
from torch_geometric.nn import LightGCN

USERS, ITEMS, TASTES = 150, 200, 6


def load():
    rng = torch.Generator().manual_seed(1)
    users, items = (torch.randn(count, TASTES, generator=rng) for count in (USERS, ITEMS))
    links = (torch.rand(USERS, ITEMS, generator=rng) < (users @ items.T - 5).sigmoid()).nonzero().T
    links = links[:, torch.randperm(links.shape[1], generator=rng)] + torch.tensor([[0], [USERS]])
    test, known = links.tensor_split([links.shape[1] // 5], 1)
    graph = {"edge_index": torch.cat([known, known.flip(0)], 1), "num_nodes": USERS + ITEMS}
    return {"train": Data(edge_label_index=known, **graph), "test": Data(edge_label_index=test, **graph)}


def build():
    return LightGCN(USERS + ITEMS, 16, num_layers=2)


def build_student():
    return LightGCN(USERS + ITEMS, 32, num_layers=0)


def train(model, splits):
    optimizer, graph = torch.optim.Adam(model.parameters(), lr=0.05), splits["train"]
    liked = graph.edge_label_index
    for _ in range(30):
        others = torch.stack([liked[0], torch.randint(USERS, USERS + ITEMS, liked[0].shape)])
        optimizer.zero_grad()
        model.recommendation_loss(*model(graph.edge_index, torch.cat([liked, others], 1)).chunk(2)).backward()
        optimizer.step()


@functools.cache
def _vendor():
    model = build_student()
    model.load_state_dict(
        safetensors.torch.load_file(Path(__file__).parent / "models/recommender/student.safetensors")
    )
    return model


def recommend(users, edge_index):
    """Stands for a vendor's API, which gives each user twenty items and no scores."""
    return _vendor().recommend(
        edge_index, src_index=users, dst_index=torch.arange(USERS, USERS + ITEMS), k=20
    )
