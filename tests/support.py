"""Small data and shared helpers for the tests."""

import functools
import shutil
import tempfile
from pathlib import Path

import pytest
import torch

from gnnguard_audit.data import generated
from gnnguard_audit.tasks import get_task

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
NODE, LINK, GRAPH, MATCH = TASKS = (
    "node-classification",
    "link-prediction",
    "graph-classification",
    "graph-matching",
)


def node_values():
    """A number for each node that follows from its class and its words. Some test nodes have none."""
    data = generated.node_graph(300, features=100)
    data.y = (data.y - 2 + 0.3 * data.x[:, :50].sum(1)).masked_fill(
        data.test_mask & (data.x[:, 0] > 0), torch.nan
    )
    return data


SOURCES = {
    "node-regression": node_values,
    NODE: lambda: generated.node_graph(300, features=100),
    LINK: lambda: generated.link_graph(200),
    GRAPH: lambda: generated.small_graphs(120),
    MATCH: lambda: generated.graph_pairs(60, pairs=400),
}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@functools.cache
def dataset_for(task):
    return get_task(task).prepare(SOURCES[task]())


def shared(name):
    """A public data set's folder, which must not be written to."""
    if not (SHARED_DATA / name).exists():
        pytest.skip(f"the public data set {name} is not in ../shared/data")
    return SHARED_DATA / name


@functools.cache
def cora():
    from torch_geometric.datasets import Planetoid

    with tempfile.TemporaryDirectory() as root:
        shutil.copytree(shared("Planetoid/Cora/raw"), f"{root}/Cora/raw", copy_function=shutil.copyfile)
        return Planetoid(root, "Cora")[0]
