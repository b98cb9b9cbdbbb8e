"""The compiled loops and the recorded epoch, against torch's operations."""

from dataclasses import replace

import numba
import pytest
import torch
import torch.nn.functional as F

from gnnguard_audit.core.dataset import Labels
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import generator, seeded
from gnnguard_audit.core.query import Query
from gnnguard_audit.models.blueprint import build
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.networks.fast import recording, stack
from gnnguard_audit.networks.fast.compiled import kernel as loops
from gnnguard_audit.networks.fast.compiled import linear, pairs
from gnnguard_audit.networks.fast.compiled.kernel import kernel
from gnnguard_audit.networks.fast.compiled.vectors import load, store
from gnnguard_audit.networks.fast.dense import DenseGraph
from gnnguard_audit.networks.fast.layers import FastPass
from gnnguard_audit.networks.fast.listed import ListedGraph
from gnnguard_audit.networks.fast.merged import MergedGraph, repays_merging
from gnnguard_audit.networks.fast.recording import recorded
from gnnguard_audit.networks.fast.sparse import SparseGraph
from gnnguard_audit.networks.network import ForwardPass
from gnnguard_audit.networks.operations import EdgeListGraph
from gnnguard_audit.networks.readouts import GraphPairNetwork, NodeNetwork
from gnnguard_audit.pool.job import JobContext
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.surrogates import trainer
from gnnguard_audit.surrogates.fit import Fit
from gnnguard_audit.surrogates.weight_edits import WeightEdit
from tests.projects import run_python
from tests.support import GRAPH, LINK, MATCH, NODE, dataset_for
from tests.test_builtin import CPU, every, same_training, untidy


def with_gradients(out, inputs):
    pull = torch.randn(out.shape, generator=generator("pull"))
    return out, *torch.autograd.grad((out * pull).sum(), inputs)


@every
def test_answers_and_gradients_are_those_of_pygs_layers(task, architecture, monkeypatch):
    monkeypatch.setattr(linear, "repays", lambda *_: True)
    dataset = dataset_for(task)
    with seeded(0):
        network = build(architecture, dataset)
    weights = list(network.parameters())
    wanted = with_gradients(ModuleModel(network, dataset, plain=True).forward(dataset.graph), weights)
    found = with_gradients(
        network.answer(FastPass(SparseGraph(dataset.graph, architecture.layers, CPU))), weights
    )
    torch.testing.assert_close(found, wanted, atol=1e-3, rtol=1e-3)


def usual(kind, **changes):
    """With the sizes of the audit's own models, whose loops other tests compile too."""
    return Architecture(kind=kind, hidden=32, heads=2 if kind == "gat" else 1, **changes)


KINDS = pytest.mark.parametrize("kind", ["gcn", "sage", "gat", "gin", "mlp"])


def test_compiled_attention_averages_heads_over_repeated_edges_and_large_scores(monkeypatch):
    monkeypatch.setattr(loops, "FEWEST_ROWS", 0)
    graph = untidy(dataset_for(NODE)).graph
    with seeded(0):
        network = NodeNetwork(usual("gat"), graph.width, 16)
    network.convs[0].att_src.data *= 200
    few, weights = torch.tensor([[5], [0], [7]]), list(network.parameters())
    wanted = with_gradients(network(graph.features, graph.edge_index)[few[:, 0]], weights)
    found = with_gradients(network.answer(FastPass(SparseGraph(graph.asking(few), 2, CPU))), weights)
    torch.testing.assert_close(found, wanted, atol=1e-3, rtol=1e-3)


@KINDS
@pytest.mark.parametrize("pooling", ["mean", "diff", "simgnn"])
@pytest.mark.parametrize("fewest_rows", [0, 10**6])
def test_merging_alike_nodes_changes_no_answer_or_gradient(kind, pooling, fewest_rows, monkeypatch):
    monkeypatch.setattr(loops, "FEWEST_ROWS", fewest_rows)
    graph, architecture = dataset_for(MATCH).graph, usual(kind, pooling=pooling)
    with seeded(0):
        x = F.one_hot(torch.randint(2, (graph.nodes,)), 32).float()
        network = GraphPairNetwork(architecture, 32)
    query, weights = (
        Query.plain(x, graph.edge_index, graph.items[:40], graph.batch),
        list(network.parameters()),
    )
    merged = MergedGraph(query, architecture, CPU, False)
    assert len(merged.x) == 2
    plain = ForwardPass(EdgeListGraph(x, query.edge_index, query.batch, query.items))
    found, wanted = (with_gradients(network.answer(run), weights) for run in (FastPass(merged), plain))
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-3)


def test_nodes_are_merged_only_where_features_repeat_and_nothing_is_dropped():
    def repays(x, **changes):
        query = Query.plain(x, torch.zeros(2, 0).long(), torch.zeros(1, 1).long(), torch.arange(600) // 10)
        return repays_merging(query, usual("gcn", **changes))

    assert repays(torch.ones(600, 3))
    assert not repays(torch.ones(600, 3), dropout=0.5)
    assert not repays(torch.arange(600.0)[:, None])


@KINDS
@pytest.mark.parametrize("pooling", ["mean", "simgnn"])
@pytest.mark.parametrize("kept", [0, 10**9])
def test_listed_edges_give_the_gradients_of_a_dense_adjacency(kind, pooling, kept, monkeypatch):
    monkeypatch.setattr(loops, "FEWEST_ROWS", 0)
    monkeypatch.setattr(stack, "KEPT_VALUES", kept)
    present = torch.arange(35) < torch.tensor([[35], [4], [20]])
    with seeded(0):
        networks = [GraphPairNetwork(usual(kind, pooling=pooling), 32) for _ in range(2)]
        possible = present[:, None] & present[..., None] & ~torch.eye(35, dtype=torch.bool)
        adjacency = ((torch.rand(3, 35, 35) < 0.1) & possible).float().requires_grad_()
        x = torch.randn(105, 32, requires_grad=True)
    models = stack.FixedStack(networks[0], [network.state_dict() for network in networks], CPU)
    found, wanted = (
        with_gradients(
            models(graph(x, adjacency, present, torch.tensor([[0, 1], [2, 0]])), 2),
            [x] if kind == "mlp" else [x, adjacency],
        )
        for graph in (ListedGraph, DenseGraph)
    )
    torch.testing.assert_close(found, wanted, atol=1e-6, rtol=1e-3)


def test_an_empty_graph_has_a_mean_of_zero():
    query = Query.plain(
        torch.ones(4, 3), torch.tensor([[0], [1]]), torch.tensor([[0, 1], [1, 2]]), torch.tensor([0, 0, 2, 2])
    )
    network = GraphPairNetwork(usual("sage"), 3)
    assert not FastPass(SparseGraph(query, 2, CPU)).mean_embedding(network)[1].any()


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(131, 21, 32), (3, 16, 4), (66, 4, 16)])
@pytest.mark.parametrize("relu", [False, True])
def test_a_linear_layer_of_any_length(rows, inputs, outputs, relu):
    shapes = [(rows, inputs), (outputs, inputs), (outputs,), (rows, outputs)]
    with seeded(0):
        h, weight, bias, onto = given = [torch.randn(shape, requires_grad=True) for shape in shapes]
    expected = F.linear(h, weight, bias) + onto
    found = with_gradients(linear.Linear.apply(*given, relu), given)
    wanted = with_gradients(expected.relu() if relu else expected, given)
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


def test_a_relu_does_not_hide_a_model_that_has_diverged():
    out = linear.Linear.apply(torch.tensor([[torch.nan], [-1.0]]), torch.ones(4, 1), None, None, True)
    assert out[0].isnan().all()
    assert not out[1].any()


def test_the_histogram_counts_every_pair_of_nodes_in_graphs_of_any_size():
    sizes = torch.tensor([1, 40, 17, 2])
    nodes = torch.randn(60, 16, generator=generator("nodes"))
    nodes[41:58] *= 50  # their sigmoids round to 0 and 1
    items = torch.cartesian_prod(torch.arange(4), torch.arange(4))
    plain = EdgeListGraph(nodes, torch.zeros(2, 0), torch.repeat_interleave(sizes), items)
    assert torch.equal(
        pairs.histogram(nodes, F.pad(sizes.cumsum(0), (1, 0)), items, 16), plain.histogram(nodes, 16)
    )


def test_gin_keeps_a_trained_eps():
    dataset = dataset_for(NODE)
    network, query = build(Architecture(kind="gin", hidden=16), dataset), dataset.graph
    network.convs[1].eps += 0.5
    found = network.answer(FastPass(SparseGraph(query, 2, CPU)))
    torch.testing.assert_close(found, network(query.features, query.edge_index), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("task", [NODE, MATCH])
@pytest.mark.parametrize(
    "architecture", [Architecture(kind="gat", hidden=300), Architecture(kind="sage", hidden=3, layers=1)]
)
@pytest.mark.parametrize("tune", ["all", "head"])
def test_a_model_of_an_odd_size_trains_alone_as_in_a_stack(task, architecture, tune, monkeypatch):
    monkeypatch.setattr(trainer, "RECORDED_EPOCHS", 2)
    architecture = replace(architecture, pooling="diff" if task == MATCH else "mean")
    job = Fit(architecture, Training(epochs=4, lr=1e-3, keep="best"), 1, weight_edit=WeightEdit(tune=tune))
    context = JobContext(dataset_for(task), CPU, {})
    assert same_training(job.run(context).tensors, Fit.run_stack([job, job], context)[0].tensors, 1e-4)


@pytest.mark.parametrize("task", [NODE, GRAPH])  # sparse features, and dense ones
@pytest.mark.parametrize("extra", [-2, 3])
def test_features_of_another_width_are_refused_and_not_read_past_the_weights(task, extra):
    dataset = dataset_for(task)
    model = ModuleModel(build(Architecture(kind="gcn", hidden=16), dataset), dataset)
    with pytest.raises(AuditError, match="these features"):
        model.ask(dataset.graph.with_tensors(x=F.pad(dataset.graph.features, (0, extra), value=1.0)))


def test_no_loop_is_used_where_numba_is_switched_off(monkeypatch):
    dataset = dataset_for(NODE)
    network, query = build(Architecture(kind="gat", hidden=11), dataset), dataset.graph
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    found = network.answer(FastPass(SparseGraph(query, 2, CPU)))
    torch.testing.assert_close(found, network(query.features, query.edge_index), atol=1e-4, rtol=1e-4)


def test_a_loop_whose_files_are_damaged_is_compiled_again(tmp_path, monkeypatch):
    def make(width):
        def loop(row):
            store(row, (0,), load(row, (0,), width) + 1)

        return loop

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    kernel(make)(3)(row := torch.zeros(3))
    files = list(tmp_path.rglob("*.nb?"))
    for file in files:
        file.write_bytes(b"damaged")
    kernel(make)(3)(row)
    assert len(files) == 2
    assert row.tolist() == [2, 2, 2]


@every
def test_recorded_epochs_end_exactly_as_the_others_do(task, architecture, monkeypatch):
    replays = []

    def watched(step):
        replays.append((again := recorded(step)) is not step)
        return again

    monkeypatch.setattr(recording, "recorded", watched)
    job, context = (
        Fit(architecture, Training(epochs=5, weight_decay=1e-3), 1),
        JobContext(dataset_for(task), CPU, {}),
    )
    expected = job.run(context).tensors
    monkeypatch.setattr(trainer, "RECORDED_EPOCHS", 2)
    torch.testing.assert_close(job.run(context).tensors, expected, atol=0, rtol=0)
    assert replays == [True]


def test_work_that_branches_on_a_value_is_not_replayed():
    count = torch.zeros(())

    def work():
        if count < 2:
            count.add_(1)

    again = recorded(work)
    for _ in range(3):
        again()
    assert count == 2


def test_a_drawn_pair_counts_unless_it_is_an_edge_or_a_loop():
    dataset = dataset_for(LINK)
    graph, links = dataset.graph, Labels(torch.zeros(20_000, 2), torch.ones(20_000))
    drawn, _, weights = dataset.level.draw(links, graph)(generator("draw"))
    known = torch.eye(graph.nodes).index_put_(tuple(graph.edge_index), torch.tensor(1.0))
    assert torch.equal(weights, 1 - known[tuple(drawn.T)])
    assert weights.min() == 0


def test_an_audit_without_the_fast_folder_gives_the_same_verdicts(tmp_path):
    script = """
import sys
sys.modules["numba"] = None
from tests.ownership.support import RECIPE, SEED, audit, suspect
plain = audit(target={"seed": SEED}, alpha=0.1, independents=8, steps=1)
print(*(plain.judge(suspect(RECIPE.job(seed))).verdict for seed in (SEED, 100)))
print("gnnguard_audit.networks.fast.stack" in sys.modules)
"""
    assert run_python(tmp_path, "-W", "ignore", "-c", script).output.split() == [
        "derived",
        "no-evidence",
        "False",
    ]
