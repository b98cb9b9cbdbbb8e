"""The compiled loops and the recorded epoch, against torch's operations."""

from dataclasses import replace

import numba
import pytest
import torch
import torch.nn.functional as F

from gnnguard_audit.core.dataset import Labels
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import generator, seeded
from gnnguard_audit.models.blueprint import build
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.networks.fast import recording
from gnnguard_audit.networks.fast.compiled import kernel as loops
from gnnguard_audit.networks.fast.compiled import linear, pairs
from gnnguard_audit.networks.fast.compiled.kernel import kernel
from gnnguard_audit.networks.fast.compiled.vectors import load, store
from gnnguard_audit.networks.fast.layers import FastPass
from gnnguard_audit.networks.fast.recording import recorded
from gnnguard_audit.networks.fast.sparse import SparseGraph
from gnnguard_audit.networks.operations import EdgeListGraph
from gnnguard_audit.pool.job import JobContext
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.surrogates import trainer
from gnnguard_audit.surrogates.fit import Fit
from gnnguard_audit.surrogates.weight_edits import WeightEdit
from tests.projects import run_python
from tests.support import GRAPH, LINK, MATCH, NODE, dataset_for
from tests.test_builtin import CPU, every, same_training


def with_gradients(out, inputs):
    pull = torch.randn(out.shape, generator=generator("pull"))
    return out, *torch.autograd.grad((out * pull).sum(), inputs)


@every
def test_answers_and_gradients_are_those_of_pygs_layers(task, architecture, monkeypatch):
    monkeypatch.setattr(loops, "FEWEST_ROWS", 0)
    dataset = dataset_for(task)
    with seeded(0):
        network = build(architecture, dataset)
    weights = list(network.parameters())
    wanted = with_gradients(ModuleModel(network, dataset, plain=True).forward(dataset.graph), weights)
    found = with_gradients(
        network.answer(FastPass(SparseGraph(dataset.graph, architecture.layers, CPU))), weights
    )
    torch.testing.assert_close(found, wanted, atol=1e-3, rtol=1e-3)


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
