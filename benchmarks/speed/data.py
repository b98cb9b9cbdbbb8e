"""One data set for each task that has a built-in recipe."""

import functools

import torch
from torch_geometric.data import Data

from benchmarks import datasets
from benchmarks.datasets import GRAPH, LINK, MATCH, NODE
from benchmarks.kinds.owners import chameleon, esol
from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.tasks import get_task

EMBEDDING = "embedding"
DATA = {
    NODE: "Cora-public",
    LINK: "Cora",
    GRAPH: "ENZYMES",
    MATCH: "AIDS700nef",
    chameleon.TASK: "Chameleon",
    esol.TASK: "ESOL",
    EMBEDDING: "Cora",
}


def _molecules() -> dict[str, list[Data]]:
    """All of ESOL. An atom is its element, one-hot."""
    splits = esol.load(scale=1128 / 400)
    elements = torch.cat([graph.x[:, 0] for graphs in splits.values() for graph in graphs]).unique()
    return {
        split: [Data((g.x[:, :1] == elements).float(), g.edge_index, y=g.y) for g in graphs]
        for split, graphs in splits.items()
    }


SOURCES = {
    chameleon.TASK: functools.partial(chameleon.load, scale=2277 / 900),  # all the pages
    esol.TASK: _molecules,
    EMBEDDING: functools.partial(datasets.citation, "Cora"),
}


@functools.cache
def load(task: str, name: str) -> Dataset:
    return get_task(task).prepare(SOURCES[task]()) if task in SOURCES else datasets.load(task, name)
