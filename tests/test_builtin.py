"""The built-in models against PyG's own, and their three kinds of graph against each other."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.utils import to_dense_adj

from gnnguard_audit.core.hashing import seeded
from gnnguard_audit.core.query import Query
from gnnguard_audit.models.binding.torch_inputs import call
from gnnguard_audit.models.blueprint import Checkpoint, build
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.networks.fast.dense import DenseGraph
from gnnguard_audit.networks.fast.layers import FastPass
from gnnguard_audit.networks.fast.noise import WindowNoise
from gnnguard_audit.networks.fast.sparse import SparseGraph
from gnnguard_audit.networks.network import STOCK
from gnnguard_audit.networks.readouts import POOLINGS
from gnnguard_audit.pool.job import JobContext
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.surrogates.data_edits import Subset
from gnnguard_audit.surrogates.fit import Fit
from gnnguard_audit.tasks import get_task
from tests.support import GRAPH, LINK, MATCH, NODE, dataset_for, needs_cuda

CPU = torch.device("cpu")
STOCK_KINDS = [("gcn", 1), ("sage", 1), ("gat", 1), ("gat", 4), ("gin", 1)]
EVERY = [
    (task, Architecture(kind=kind, hidden=16, layers=3, heads=heads, pooling=pooling, dropout=0.3))
    for task in (NODE, LINK, GRAPH, MATCH)
    for (kind, heads), pooling in itertools.product(
        [*STOCK_KINDS, ("mlp", 1)], POOLINGS.get(get_task(task).level.item, ["mean"])
    )
    if pooling == "mean" or kind == "gcn"
]
every = pytest.mark.parametrize(("task", "architecture"), EVERY, ids=lambda v: getattr(v, "kind", v))


def untidy(dataset):
    """The data with directed, repeated and self edges added."""
    data = dataset.source.clone()
    extra = torch.tensor([[0, 0, 1, 1, 2, 7], [0, 0, 5, 5, 9, 7]])
    data.edge_index = torch.cat([data.edge_index[:, ::2], extra], 1)
    return dataset.task.prepare(data)


def same_training(first, second, tolerance):
    """Adam turns the rounding of a gradient that is nearly zero into a whole step, in a few weights."""
    apart = torch.cat([((first[name] - second[name]).abs() > tolerance).flatten() for name in first])
    return first.keys() == second.keys() and apart.float().mean() < 0.02


def stock_model(kind, heads, dataset):
    options = {"heads": heads} if kind == "gat" else {}
    return STOCK[kind](dataset.graph.width, 16, 3, dataset.head.width, **options)


@pytest.mark.parametrize(("kind", "heads"), STOCK_KINDS)
def test_loads_stock_weights_and_gives_their_outputs(kind, heads):
    dataset = untidy(dataset_for(NODE))
    with seeded(3):
        stock = stock_model(kind, heads, dataset).eval()
        for parameter in stock.parameters():
            parameter.data += 0.05 * torch.randn_like(parameter)
    architecture = Architecture(kind=kind, hidden=16, layers=3, heads=heads)
    model = Checkpoint(architecture, stock.state_dict()).load(dataset)
    expected = stock(dataset.graph.features, dataset.graph.edge_index)
    torch.testing.assert_close(model.ask(dataset.graph), expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(
        model.module(dataset.graph.features, dataset.graph.edge_index), expected, atol=1e-4, rtol=1e-4
    )
    few = torch.tensor([[17], [3], [17]])
    torch.testing.assert_close(
        model.ask(dataset.graph.asking(few)), expected[few[:, 0]], atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize(("kind", "heads"), STOCK_KINDS)
def test_training_takes_the_steps_that_plain_pyg_takes(kind, heads):
    dataset = untidy(dataset_for(NODE))
    data = dataset.source
    with seeded(5):
        stock = stock_model(kind, heads, dataset)
    optimizer = torch.optim.Adam(stock.parameters(), lr=0.01, weight_decay=5e-4)
    for _ in range(8):
        optimizer.zero_grad()
        F.cross_entropy(stock(data.x, data.edge_index)[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
    job = Fit(
        Architecture(kind=kind, hidden=16, layers=3, heads=heads), Training(epochs=8, weight_decay=5e-4), 5
    )
    assert same_training(job.run(JobContext(dataset, CPU, {})).tensors, stock.state_dict(), 1e-3)


@every
def test_sparse_dense_and_plain_graphs_agree(task, architecture):
    dataset = dataset_for(task)
    graphs, nodes = (6 if dataset.level.unit == "graph" else 1), 9
    with seeded(0):
        model = ModuleModel(build(architecture, dataset), dataset)
        adjacency = (torch.rand(graphs, nodes, nodes) < 0.25).float() * (1 - torch.eye(nodes))
        x = torch.rand(graphs * nodes, dataset.graph.width)
        items = torch.randint(graphs if graphs > 1 else nodes, (5, dataset.level.arity))
    graph, source, target = adjacency.nonzero().T
    batch = torch.arange(graphs).repeat_interleave(nodes) if graphs > 1 else None
    query = Query.plain(x, torch.stack([source, target]) + graph * nodes, items, batch)
    assert torch.equal(to_dense_adj(query.edge_index, batch, max_num_nodes=nodes), adjacency)
    expected = model.ask(query)
    plain = dataset.level.rows(query, call(model.module, dataset.level.arguments(query), dataset.head.width))
    torch.testing.assert_close(plain, expected, atol=1e-4, rtol=1e-4)
    stack = {
        tensor: torch.stack([tensor, tensor]) for tensor in model.module.state_dict(keep_vars=True).values()
    }
    dense = model.module.answer(FastPass(DenseGraph(x, adjacency, torch.ones(graphs, nodes), items), stack))
    torch.testing.assert_close(dense, expected.expand(2, -1, -1), atol=1e-4, rtol=1e-4)


@every
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_a_model_in_a_stack_ends_as_it_would_alone(task, architecture, device):
    dataset = dataset_for(task)
    jobs = [
        Fit(architecture, Training(epochs=3, lr=1e-3), seed, Subset(0.2 + 0.3 * seed, 0)) for seed in range(3)
    ]
    stacked = Fit.run_stack(jobs, JobContext(dataset, torch.device(device), {}))
    for job, result in zip(jobs, stacked, strict=True):
        assert same_training(job.run(JobContext(dataset, CPU, {})).tensors, result.tensors, 1e-4)


def test_window_masks_are_dropout_masks():
    noise = WindowNoise(0.3, [1, 2])
    masks = torch.stack([noise.draw(2000, CPU) for _ in range(300)])
    assert masks.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert masks.mean() == pytest.approx(1, abs=0.02)
    dropped = (masks == 0).float()
    assert dropped.mean(0).std() == pytest.approx((0.3 * 0.7 / 300) ** 0.5, rel=0.1)
    assert abs(torch.corrcoef(dropped.transpose(0, 1).flatten(1))[0, 1]) < 0.02


def test_attention_drops_each_copy_of_a_repeated_edge_on_its_own():
    # Node 2i + 1 hears node 2i three times, and itself once. Only the first has a value.
    edges = torch.arange(4000).view(-1, 2).T.repeat(1, 3)
    h = torch.tensor([[1.0, 1.0], [0.0, 0.0]]).repeat(2000, 1)
    looped = SparseGraph(Query.plain(h, edges, torch.arange(4000)[:, None]), 1, CPU).looped_edges(0, 2)
    heard = looped.aggregate(looped.counts * looped.mask(WindowNoise(0.5, [1])), h[..., None])[1::2] / 4
    copies, counts = (2 * heard).round().unique(return_counts=True)
    assert copies.tolist() == [0, 1, 2, 3]
    assert (counts / counts.sum()).tolist() == pytest.approx([1 / 8, 3 / 8, 3 / 8, 1 / 8], abs=0.03)


def test_keeping_the_best_epoch_keeps_the_lowest_validation_loss():
    dataset, architecture = dataset_for(NODE), Architecture(kind="gcn", hidden=32)

    def loss(training):
        weights = Fit(architecture, training, 1).run(JobContext(dataset, CPU, {})).tensors
        logits = Checkpoint(architecture, weights).load(dataset).ask(dataset.graph.asking(dataset.val.items))
        return float(F.cross_entropy(logits, dataset.val.y))

    lowest = min(loss(Training(epochs=epochs, lr=0.05)) for epochs in range(1, 26))
    assert loss(Training(epochs=25, lr=0.05, keep="best")) == pytest.approx(lowest, abs=1e-5)
    assert lowest < loss(Training(epochs=25, lr=0.05))


def test_dense_attention_has_the_gradients_of_its_definition():
    dataset = dataset_for(NODE)
    with seeded(0):
        network = build(Architecture(kind="gat", layers=1), dataset)
        adjacency = ((torch.rand(1, 6, 6) < 0.4) * (1 - torch.eye(6))).requires_grad_()
        x, pull = (0.3 * torch.rand(6, dataset.graph.width)).requires_grad_(), torch.randn(6, 5)
    graph, conv = DenseGraph(x, adjacency, torch.ones(1, 6), torch.arange(6)[:, None]), network.convs[0]
    h = conv.lin(x)
    ends = (h @ conv.att_dst.flatten())[:, None] + h @ conv.att_src.flatten()
    weights = F.leaky_relu(ends, 0.2).exp() * (adjacency[0].T + torch.eye(6))
    found, wanted = (
        (out, *torch.autograd.grad((out * pull).sum(), (x, adjacency)))
        for out in (network.answer(FastPass(graph)), weights / weights.sum(1, True) @ h + conv.bias)
    )
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


def test_attention_holds_for_scores_too_large_to_exponentiate():
    dataset = dataset_for(NODE)
    with seeded(0):
        stock = stock_model("gat", 2, dataset).eval()
    stock.convs[0].att_src.data *= 2000
    model = Checkpoint(Architecture(kind="gat", hidden=16, layers=3, heads=2), stock.state_dict()).load(
        dataset
    )
    expected = stock(dataset.graph.features, dataset.graph.edge_index)
    torch.testing.assert_close(model.ask(dataset.graph), expected, atol=1e-3, rtol=1e-3)


def test_loaded_models_share_no_weights():
    dataset, architecture = dataset_for(NODE), Architecture(kind="gin", hidden=8)
    weights = build(architecture, dataset).state_dict()
    first, second = (Checkpoint(architecture, weights).load(dataset).module for _ in range(2))
    for tensor in first.requires_grad_(False).state_dict().values():
        tensor += 1
    torch.testing.assert_close(second.state_dict(), weights)
    assert all(parameter.requires_grad for parameter in second.parameters())
