"""The forms in which a suspect of each kind arrives."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.nn import LightGCN

from gnnguard_audit import export_onnx
from gnnguard_audit.case.loading import open_suspect, open_target, suspect_from_memory
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.models.attributes import with_what_is_read
from gnnguard_audit.models.binding.onnx_inputs import typed_slots
from gnnguard_audit.models.inspection import describe_file
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.sources import SuspectSource, TargetSource
from gnnguard_audit.tasks import get_task
from gnnguard_audit.tasks.links import pairs_of
from gnnguard_audit.tasks.probes import MAIN, THINNED, Probes
from gnnguard_audit.tasks.ranking import CANDIDATES, as_places, ranked_items
from tests.clients import CLIENTS
from tests.kinds.support import data_of, dataset_of, model_of, trained
from tests.test_owner_forms import module_of


def asked(name, suspect, folder, query=None, **options):
    with suspect_from_memory("s", suspect, dataset_of(name), folder, Runtime(), **options) as opened:
        return opened.model.ask(query or dataset_of(name).graph)


@pytest.mark.parametrize("name", ["conformers", "hgt", "distmult", "hetero-transactions"])
def test_an_export_names_what_it_reads_and_gives_the_models_answers(name, tmp_path):
    export_onnx(trained(name), data_of(name), tmp_path / "m.onnx")
    dataset, target = with_what_is_read(
        get_task(CLIENTS[name].task).prepare(data_of(name)),
        lambda data: open_target(TargetSource(file="m.onnx"), data, tmp_path, Runtime()),
        lambda opened: opened.model,
    )
    assert dataset.task == dataset_of(name).task
    assert "not probed: only the data" in describe_file(tmp_path / "m.onnx")
    for query in (Probes(0).queries(dataset)[probe] for probe in (MAIN, THINNED)):
        torch.testing.assert_close(target.model.ask(query), model_of(name).ask(query), atol=1e-3, rtol=1e-3)
    target.model.close()


def test_the_inputs_of_a_heterogeneous_file_are_told_by_their_types():
    graph = dataset_of("fraud").graph
    source, relation, target = kind = graph.schema.edge_types[0]
    for names in (
        (f"x_{source}", f"edge_index_{source}_{relation}_{target}"),
        (f"x_dict_{source}", f"edge_index_dict___{source}____{relation}____{target}__"),
        (f"{source}Features", f"{source}_to_{target}"),
    ):
        bound = typed_slots(names, list(graph.tensors()), graph.schema)
        assert [bound[name].role for name in names] == [f"x__{source}", graph.schema.name("edge_index", kind)]


def test_a_service_and_a_preprocess_get_a_heterogeneous_graph_by_type(tmp_path):
    def service(x_dict, edge_index_dict, node_index):
        return trained("fraud")(x_dict, edge_index_dict)["account"][node_index].detach().numpy()

    def doubled(data):
        return data.apply(lambda x: 2 * x, "x")

    graph = dataset_of("fraud").graph
    query = graph.asking(graph.items[[9, 2, 5]])
    expected = model_of("fraud").ask(query.with_features(2 * query.features))
    torch.testing.assert_close(asked("fraud", service, tmp_path, query, preprocess=doubled), expected)


def test_a_service_is_sent_only_what_the_target_reads(tmp_path):
    data = data_of("rgcn").clone().update({"salary": torch.rand(200), "edge_time": torch.rand(9)})
    dataset, _ = with_what_is_read(
        get_task("node-classification").prepare(data), lambda d: ModuleModel(trained("rgcn"), d), lambda m: m
    )
    with open_suspect(
        SuspectSource(name="s", queries="q.npz", answers="a.npz"), dataset, tmp_path, Runtime()
    ) as s:
        s.model.consult({MAIN: dataset.graph})
    assert {key.split("/")[1] for key in np.load(tmp_path / "q.npz")} == {"x", "edge_index", "edge_type"}
    reader = module_of(forward=lambda data: data.x * data.salary[:, None])
    with pytest.raises(AuditError, match=r'reads `salary`.*attributes = \["salary"\]'):
        ModuleModel(reader, dataset).ask(dataset.graph)
    wider = dataset.task.carrying("salary").prepare(data)
    assert torch.equal(ModuleModel(reader, wider).ask(wider.graph), data.x * data.salary[:, None])


def test_a_model_of_the_homogeneous_graph_is_asked_on_that(tmp_path):
    graph, plain = dataset_of("hetero-links").graph, data_of("hetero-links")["train"].to_homogeneous([], [])
    model = LightGCN(graph.nodes, 8, 2)
    expected = model(plain.edge_index, graph.items.T).detach()
    torch.testing.assert_close(asked("hetero-links", model, tmp_path)[:, 0], expected)


@pytest.mark.parametrize(
    "methods",
    [
        {"forward": lambda h, r, t: h + 1e3 * r - t},
        {"forward": lambda head, tail, relation: head + 1e3 * relation - tail},
        {"forward": lambda triples: triples.float() @ torch.tensor([1, 1e3, -1])},
        {"forward": lambda edge_index, edge_type: edge_index[0] + 1e3 * edge_type - edge_index[1]},
        {
            "forward": lambda edge_index, edge_type, edge_label_index, edge_label_type: (
                edge_label_index[0] + 1e3 * edge_label_type - edge_label_index[1]
            )
        },
        {
            "encode": lambda edge_index, edge_type: torch.arange(150),
            "decode": lambda z, head, rel, tail: z[head] + 1e3 * rel - z[tail],
        },
    ],
)
def test_a_triple_reaches_each_form_of_a_knowledge_graphs_model(methods):
    dataset = dataset_of("transe")
    answers = ModuleModel(module_of(**methods), dataset).ask(dataset.graph)
    assert torch.equal(answers[:, 0], dataset.graph.items.float() @ torch.tensor([1, -1, 1e3]))


def test_a_lightning_module_with_no_forward_is_asked_through_its_network(tmp_path):
    holder = nn.Module()
    holder.network = trained("rgcn")
    assert torch.equal(asked("rgcn", holder, tmp_path), model_of("rgcn").ask(dataset_of("rgcn").graph))


def test_a_top_k_list_is_read_as_the_order_of_the_candidates(tmp_path):
    dataset, model = dataset_of("transe"), trained("transe")

    def tails(head, relation):
        every = torch.arange(dataset.graph.nodes).repeat(len(head))
        scores = model(*(part.repeat_interleave(dataset.graph.nodes) for part in (head, relation)), every)
        return scores.view(len(head), -1).argsort(descending=True).tolist()

    query = dataset.graph.asking(ranked_items(dataset, model_of("transe"), generator()))
    listed = asked("transe", tails, tmp_path, query, output="top_k")
    agree = (as_places(listed) == as_places(model_of("transe").ask(query))).view(-1, CANDIDATES)
    assert agree.float().mean() > 0.99
    with pytest.raises(AuditError, match="not the ids of nodes"):
        asked("transe", lambda head: torch.rand(len(head), 5), tmp_path, query, output="top_k")
    with pytest.raises(AuditError, match="only a recommender or a knowledge graph"):
        asked("fraud", tails, Path(), output="top_k")


@pytest.mark.parametrize(
    ("name", "forward"),
    [
        ("transe", lambda h, t, r: h - t + 1e3 * r),
        ("transe", lambda s, p, o: s - o + 1e3 * p),
        ("lightgcn", lambda u, i: u - i),
        ("lightgcn", lambda items, users: users - items),
        ("hetero-links", lambda user_idx, movie_idx: user_idx - movie_idx),
    ],
)
def test_the_numbers_of_a_pair_reach_a_table_under_any_names(name, forward):
    dataset, model = with_what_is_read(
        get_task("link-prediction").prepare(data_of(name)),
        lambda d: ModuleModel(module_of(forward=forward), d),
        lambda m: m,
    )
    (first, second), _, relations = pairs_of(dataset.graph.items, dataset.graph)
    assert torch.equal(
        model.ask(dataset.graph)[:, 0], first - second + (0.0 if relations is None else 1e3 * relations)
    )


def test_a_recommender_may_return_its_users_and_its_items_apart(tmp_path):
    graph = dataset_of("lightgcn").graph
    z = torch.rand(graph.nodes, 4)
    answers = asked("lightgcn", module_of(forward=lambda edge_index: (z[:100], z[100:])), tmp_path)
    torch.testing.assert_close(answers[:, 0], z[graph.items].prod(1).sum(1))


class WithHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(180, 4), nn.Linear(4, 1)

    def forward(self, edge_index):
        return self.table.weight


class WithPredict(WithHead):
    def predict(self, x_i, x_j):
        return self.head(x_i * x_j)


def test_embeddings_are_not_multiplied_where_the_model_has_a_scoring_layer(tmp_path):
    model, items = WithPredict(), dataset_of("lightgcn").graph.items
    torch.testing.assert_close(
        asked("lightgcn", model, tmp_path), model.predict(*model.table(items.T)).detach()
    )
    with pytest.raises(AuditError, match="scoring layer `head` unused"):
        asked("lightgcn", WithHead(), tmp_path)


@pytest.mark.parametrize(
    "forward", [lambda data: data.n_id[:, None], lambda x, edge_index, n_id: n_id[:, None]]
)
def test_a_model_that_reads_its_loaders_node_numbers_gets_them(forward):
    dataset, model = with_what_is_read(
        dataset_of("clusters"), lambda d: ModuleModel(module_of(forward=forward), d), lambda m: m
    )
    assert dataset.graph.schema.indexed
    assert torch.equal(model.ask(dataset.graph), dataset.graph.items.float())
