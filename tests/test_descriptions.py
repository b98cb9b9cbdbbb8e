"""The model and the data, in words and counts."""

import torch
from torch_geometric.data import Data
from torch_geometric.nn import GCN

from gnnguard_audit.case.case import Case
from gnnguard_audit.case.description import described
from gnnguard_audit.case.loading import target_from_memory
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.tasks import get_task


def test_a_model_and_its_data_are_counted(tmp_path):
    place = torch.arange(1200)
    data = Data(torch.randn(1200, 5), torch.stack([place, place.roll(1)]), y=place % 3)
    data.train_mask, data.test_mask = place < 200, place >= 1100
    dataset = get_task("node-classification").prepare(data)
    target = target_from_memory(GCN(5, 4, 2, 3), dataset, Runtime(cache=tmp_path))
    words = described(Case(dataset, target, pool=None))
    assert words.target.startswith("A PyTorch model in memory, with 2 graph layers (GCNConv) and 39 weights.")
    assert words.recipe.startswith("No recipe")
    assert words.data == (
        "1,200 nodes and 1,200 directed edges in all. Each node has 5 features. "
        "Labelled nodes, in 3 classes: 200 for training and 100 for testing."
    )
