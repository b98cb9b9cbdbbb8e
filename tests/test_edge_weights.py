"""Built-in models read `edge_weight` as PyG's stock models do."""

import functools
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.nn.models import GCN

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import generator, seeded
from gnnguard_audit.core.query import Query
from gnnguard_audit.data import generated
from gnnguard_audit.models.binding.torch_inputs import call
from gnnguard_audit.models.blueprint import Checkpoint, build
from gnnguard_audit.models.module import ModuleModel, weights_of
from gnnguard_audit.models.onnx.export import export_onnx
from gnnguard_audit.networks.fast.dense import DenseGraph
from gnnguard_audit.networks.fast.layers import FastPass
from gnnguard_audit.networks.fast.sparse import SparseGraph
from gnnguard_audit.ownership.fingerprint.ensemble import Ensemble
from gnnguard_audit.ownership.fingerprint.graphs import Shape, first_fingerprint
from gnnguard_audit.ownership.weights.bounds import layers_of, perturbation_bound
from gnnguard_audit.pool.job import JobContext
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.surrogates.data_edits import Subset
from gnnguard_audit.surrogates.fit import Fit
from gnnguard_audit.tasks import get_task
from tests.support import GRAPH, LINK, MATCH, NODE, TASKS
from tests.test_builtin import CPU, same_training
from tests.test_fast import with_gradients

DESIGN = Architecture(kind="gcn", hidden=16)
close = functools.partial(torch.testing.assert_close, atol=1e-4, rtol=1e-3)


def weigh(graph):
    """With a repeated edge, a repeated self-loop, and a node whose degree is zero."""
    if "edge_weight" not in graph:
        extra = torch.tensor([[0, 0, 1, 1, 2, 3], [0, 0, 4, 4, 2, 3]])
        graph.edge_index = torch.cat([graph.edge_index, extra], 1)
        weights = 3 * torch.rand(graph.num_edges, generator=generator("weights"))
        graph.edge_weight = weights * (graph.edge_index[1] != 3)
    return graph


@functools.cache
def weighted(task):
    if task == NODE:
        source = weigh(generated.node_graph(60, features=12))
    elif task == LINK:
        source = {name: weigh(part) for name, part in generated.link_graph(60).items()}
    elif task == GRAPH:
        source = {name: [weigh(g) for g in part] for name, part in generated.small_graphs(20).items()}
    else:
        parts = generated.graph_pairs(10, pairs=30)
        source = {name: [(weigh(a), weigh(b), s) for a, b, s in part] for name, part in parts.items()}
    return get_task(task).prepare(source)


def network_for(dataset, design=DESIGN):
    with seeded(0):
        return build(design, dataset)


def by_pyg(network, dataset, query):
    return ModuleModel(network, dataset, plain=True).forward(query)


@pytest.mark.parametrize("task", TASKS)
def test_a_gcn_has_the_answers_and_gradients_of_pygs(task):
    dataset = weighted(task)
    network, query = network_for(dataset), dataset.graph
    parameters = list(network.parameters())
    wanted = with_gradients(by_pyg(network, dataset, query), parameters)
    assert not torch.allclose(
        wanted[0], by_pyg(network, dataset, query.with_tensors(edge_weight=None)), atol=1e-4
    )
    close(with_gradients(network.answer(FastPass(SparseGraph(query, 2, CPU))), parameters), wanted)
    column = query.with_tensors(edge_weight=query.edge_weight[:, None]).asking(query.items[:2])
    close(ModuleModel(network, dataset).ask(column), wanted[0][:2])


@pytest.mark.parametrize(
    ("kind", "name"), [*((k, "edge_weight") for k in ("sage", "gat", "gin", "mlp")), ("gcn", "edge_attr")]
)
def test_nothing_else_reads_the_edges_values(kind, name):
    dataset = weighted(GRAPH)
    model = ModuleModel(network_for(dataset, replace(DESIGN, kind=kind, pooling="diff")), dataset)
    bare = dataset.graph.with_tensors(edge_weight=None)
    query = bare.with_tensors(**{name: dataset.graph.edge_weight})
    assert torch.equal(model.ask(query), model.ask(bare))
    close(call(model.module, dataset.level.arguments(query), dataset.head.width), model.ask(bare))


def test_training_alone_and_in_a_stack_takes_the_steps_that_plain_pyg_takes():
    dataset = weighted(NODE)
    data, context = dataset.source, JobContext(dataset, CPU, {})
    with seeded(5):
        stock = GCN(dataset.graph.width, 16, 2, dataset.head.width)
    optimizer = torch.optim.Adam(stock.parameters(), lr=0.01)
    for _ in range(22):
        optimizer.zero_grad()
        logits = stock(data.x, data.edge_index, data.edge_weight)
        F.cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
    job, other = Fit(DESIGN, Training(epochs=22), 5), Fit(DESIGN, Training(epochs=22), 6, Subset(0.5, 0))
    for result in (job.run(context), Fit.run_stack([other, job], context)[1]):
        assert same_training(result.tensors, stock.state_dict(), 1e-3)


@pytest.mark.parametrize("task", TASKS)
def test_the_fingerprint_is_learnt_on_the_weights_that_a_suspect_is_sent(task):
    dataset = weighted(task)
    network, shape = network_for(dataset), Shape(nodes=12, graphs=4, pairs=8)
    fingerprint = first_fingerprint(dataset, shape, generator())
    adjacency = fingerprint.adjacency.requires_grad_()
    found = Ensemble([Checkpoint(DESIGN, weights_of(network))], dataset, CPU)(fingerprint)[0]
    query = fingerprint.query(dataset)
    weights = query.edge_weight.requires_grad_()
    wanted, by_weight = with_gradients(
        dataset.head.logits(by_pyg(network, dataset, query), "logits"), [weights]
    )
    dense = DenseGraph(fingerprint.x, adjacency, fingerprint.present, fingerprint.items, weights[0].item())
    for answers in (found, dataset.head.logits(network.answer(FastPass(dense)), "logits")):
        answers, by_edge = with_gradients(answers, [adjacency])
        close((answers, by_edge[adjacency > 0]), (wanted, by_weight * weights))


def test_an_export_takes_the_weights(tmp_path):
    import onnxruntime

    dataset = weighted(MATCH)
    network = network_for(dataset)
    session = onnxruntime.InferenceSession(export_onnx(network, dataset, tmp_path / "m.onnx"))
    for query in (dataset.graph, dataset.graph.keep_edges(torch.arange(0))):
        feeds = {name: value.numpy() for name, value in dataset.level.arguments(query).items()}
        close(torch.from_numpy(session.run(None, feeds)[0]), by_pyg(network, dataset, query)[:, 0])


def test_negative_degrees_leave_a_gcn_finite_and_missing_weights_are_refused():
    dataset = weighted(NODE)
    signed = dataset.graph.with_tensors(edge_weight=dataset.graph.edge_weight - 2)
    model = ModuleModel(network_for(dataset), dataset)
    assert model.ask(signed).isfinite().all()
    data = dataset.source.clone()
    data.edge_weight[7] = torch.nan
    with pytest.raises(AuditError, match="edge 7 has a missing"):
        dataset.task.prepare(data)
    mixed = {"train": weighted(GRAPH).source["train"], "test": generated.small_graphs(20)["test"]}
    with pytest.raises(AuditError, match="only some of the graphs have `edge_weight`"):
        get_task(GRAPH).prepare(mixed)


def test_the_perturbation_bound_holds_on_a_heavy_edge():
    query = Query.plain(torch.ones(2, 1), torch.tensor([[0], [1]]), torch.arange(2)[:, None])
    query = query.with_tensors(edge_weight=torch.tensor([400.0]))
    own, other = (
        {"convs.0.lin.weight": torch.tensor([[w]]), "convs.0.bias": torch.zeros(1)} for w in (1.0, 1.5)
    )
    # Node 1 hears node 0 with 400 / sqrt(401), and itself with 1 / 401.
    assert perturbation_bound(layers_of(own), layers_of(other), query) >= 0.5 * (400 / 401**0.5 + 1 / 401)
