"""The tangent kernel against an explicit Jacobian, and its alignments."""

import pytest
import torch
from torch_geometric.nn import models

from gnnguard_audit.core.hashing import seeded
from gnnguard_audit.data.generated import node_graph
from gnnguard_audit.models.blueprint import build
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.privacy.alignment import _graph_kernels, alignment, alignments, centred
from gnnguard_audit.privacy.design import Choice, Design
from gnnguard_audit.privacy.kernel import tangent_kernel
from gnnguard_audit.settings.recipe import Architecture
from gnnguard_audit.tasks import get_task
from tests.privacy_support import BUILT_IN, Net, case_for, owners, train
from tests.support import GRAPH, NODE, dataset_for, needs_cuda

SMALL = get_task(NODE).prepare(node_graph(40, features=100))
ITEMS = torch.arange(0, 40, 3)[:, None]


def explicit(module, arguments, rows):
    def summed(weights):
        return torch.func.functional_call(module.eval(), weights, arguments).sum(1)[rows]

    names, values = zip(*module.named_parameters(), strict=True)
    parts = torch.autograd.functional.jacobian(lambda *v: summed(dict(zip(names, v, strict=True))), values)
    jacobian = torch.cat([part.reshape(len(rows), -1) for part in parts], 1)
    return jacobian @ jacobian.T


class Squashed(torch.nn.Module):
    def __init__(self, inner, squash):
        super().__init__()
        self.inner, self.squash = inner, squash

    def forward(self, x, edge_index):
        return self.squash(self.inner(x, edge_index))


MODULES = {
    **{
        stock.__name__: lambda stock=stock: stock(100, 8, 3, 5, dropout=0.5)
        for stock in (models.GCN, models.GraphSAGE, models.GAT, models.GIN, models.EdgeCNN)
    },
    **{
        f"built-in {kind}": lambda kind=kind: build(Architecture(kind=kind, hidden=8), SMALL)
        for kind in ("gcn", "sage", "gat", "gin")
    },
}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("name", MODULES)
def test_it_equals_the_explicit_jacobian_product(name, device):
    with seeded(0):
        module = MODULES[name]()
    expected = explicit(module, (SMALL.graph.features, SMALL.graph.edge_index), ITEMS[:, 0])
    kernel = tangent_kernel(ModuleModel(module, SMALL, device=device), SMALL.graph.asking(ITEMS))
    assert kernel.device.type == device
    torch.testing.assert_close(kernel.cpu(), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("squash", [lambda h: h.log_softmax(1), torch.nn.Softmax(dim=1)])
def test_a_final_softmax_does_not_change_it(squash):
    with seeded(0):
        inner = models.GAT(100, 8, 2, 5)
    query = SMALL.graph.asking(ITEMS)
    kernels = [
        tangent_kernel(ModuleModel(module, SMALL), query) for module in (inner, Squashed(inner, squash))
    ]
    torch.testing.assert_close(*kernels)


def test_it_is_per_graph_for_graph_classification():
    dataset, rows = dataset_for(GRAPH), torch.arange(6)
    with seeded(0):
        module = build(Architecture(kind="gin", hidden=8), dataset)
    graph = dataset.graph
    expected = explicit(module, (graph.features, graph.edge_index, graph.batch), rows)
    kernel = tangent_kernel(ModuleModel(module, dataset), graph.asking(rows[:, None]))
    torch.testing.assert_close(kernel, expected, rtol=1e-3, atol=1e-4)


def test_alignment_and_the_graph_kernels_follow_their_definitions():
    assert alignment(torch.eye(4), torch.ones(4, 4)) == pytest.approx(0.5)
    assert alignment(torch.eye(4), centred(torch.ones(4, 4))) == 0
    plain = torch.zeros(40, 40).double().index_put(tuple(SMALL.graph.edge_index), torch.tensor(1.0).double())
    looped = plain + torch.eye(40)
    scale = looped.sum(1).rsqrt()
    expected = (plain, (scale[:, None] * looped * scale).matrix_power(4))
    for found, whole in zip(_graph_kernels(SMALL.graph.asking(ITEMS), 2), expected, strict=True):
        torch.testing.assert_close(found, whole[ITEMS[:, 0]][:, ITEMS[:, 0]])


def train_another(model, data):
    train(own := Net().to(data.x.device), data)
    return own


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize(
    ("recipe", "steps"),
    [(BUILT_IN, [0, 4, 16, None]), (owners(train), [0, 4, 16, None]), (owners(train_another), [None])],
)
def test_it_is_followed_over_training(recipe, steps, device, tmp_path):
    case, design = case_for(dataset_for(NODE), tmp_path, recipe, device=device), Design(None, 0)
    run = recipe.job(3, Choice(design, "twin", 0))
    curve = alignments(case.pool, design, run, 64)
    assert [stage.step for stage in curve] == steps
    assert len({stage.target for stage in curve}) == len(steps)
    # Watching does not disturb the run: it ends where the same run ends unwatched.
    [alone] = alignments(
        case.pool, design, case_for(case.dataset, tmp_path, recipe, run, device=device).target.existing, 64
    )
    assert alone.target == pytest.approx(curve[-1].target, abs=1e-6 if device == "cpu" else 1e-2)
