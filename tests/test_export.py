"""`export_onnx` writes a file that gives PyTorch's answers, or no file."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.nn import GAE, GATConv, GCNConv, SAGEConv, global_max_pool, global_mean_pool

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import seeded
from gnnguard_audit.models.blueprint import build
from gnnguard_audit.models.inspection import describe_file
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.models.onnx.export import export_onnx
from gnnguard_audit.settings.recipe import Architecture
from tests.exports import opened
from tests.support import GRAPH, LINK, MATCH, NODE, dataset_for
from tests.test_onnx_signatures import queries


class Pitfalls(nn.Module):
    """A cached graph, dropout, `index_add` and a mean `scatter_reduce`: each breaks a plain export."""

    def __init__(self):
        super().__init__()
        self.conv = GCNConv(100, 5, cached=True)

    def forward(self, data):
        h, (source, target) = (
            F.dropout(self.conv(data.x, data.edge_index), 0.5, self.training),
            data.edge_index,
        )
        index = target[:, None].expand(-1, 5)
        mean = h.scatter_reduce(0, index, h[source], "mean", include_self=False)
        return torch.zeros_like(h).index_add_(0, target, h[source]) + mean


class Matcher(nn.Module):
    """Each pooling counts the graphs for itself, as a Python integer."""

    def __init__(self):
        super().__init__()
        self.conv = SAGEConv(8, 6)

    def forward(self, first, second):
        left = global_mean_pool(self.conv(first.x, first.edge_index), first.batch, first.num_graphs)
        right = global_max_pool(self.conv(second.x, second.edge_index), second.batch)
        return (left * right).sum(1)


MODELS = {
    "an owner's node model": (NODE, Pitfalls),
    "an owner's autoencoder": (LINK, lambda: GAE(GATConv(200, 4, heads=2))),
    "an owner's matcher": (MATCH, Matcher),
    "DiffPool": (GRAPH, Architecture(kind="gat", hidden=8, layers=1, pooling="diff")),
    "SimGNN": (MATCH, Architecture(kind="gin", hidden=8, layers=1, pooling="simgnn")),
}


@pytest.mark.parametrize("name", MODELS)
def test_an_export_gives_the_modules_answers_on_any_graph(name, tmp_path):
    task, blueprint = MODELS[name]
    dataset = dataset_for(task)
    with seeded(0):
        module = build(blueprint, dataset) if isinstance(blueprint, Architecture) else blueprint()
    path = export_onnx(module, dataset.source, tmp_path / "m.onnx")
    assert module.training
    assert list(tmp_path.iterdir()) == [path]
    assert __file__.encode() not in path.read_bytes()
    with opened(path, task) as suspect:
        assert suspect.defects == ()
        for query in queries(task):
            expected = ModuleModel(module, dataset).ask(query)
            torch.testing.assert_close(suspect.model.ask(query), expected, atol=1e-3, rtol=1e-3)
    if name == "SimGNN":
        assert "Looks like: graph-matching" in describe_file(path)


def test_a_wrong_export_is_not_written(tmp_path):
    class Noisy(nn.Module):
        def forward(self, x, edge_index):
            return x[:, :5] + torch.randn_like(x[:, :5])

    (tmp_path / "m.onnx").write_text("the last export")
    with pytest.raises(AuditError, match="differ from PyTorch's"):
        export_onnx(Noisy(), dataset_for(NODE), tmp_path / "m.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the last export"]
