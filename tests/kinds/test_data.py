"""Typed, multi-label and very large data: what is read, and how the rest is refused."""

import copy

import pytest
import torch
from torch_geometric.data import Data, HeteroData, TemporalData
from torch_geometric.nn.models import GraphSAGE
from torch_geometric.transforms import ToUndirected

from gnnguard_audit.core import sampling
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest, generator
from gnnguard_audit.core.heads import Regression
from gnnguard_audit.data.generated import node_graph
from gnnguard_audit.data.loading import load_dataset
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.networks.encoding import encoding_for
from gnnguard_audit.privacy.design import WITH_EDGES, Choice, Design
from gnnguard_audit.settings.sources import DataSource
from gnnguard_audit.surrogates.usual import usual_models
from gnnguard_audit.tasks import get_task
from gnnguard_audit.tasks.guess import task_of
from gnnguard_audit.tasks.probes import Probes
from tests.clients import CLIENTS
from tests.kinds.support import data_of, dataset_of, model_of

NODES = get_task("node-classification")


def fraud(kind, **changes):
    data = copy.deepcopy(data_of("fraud"))
    data[data.edge_types[0] if kind == "edge" else kind].update(changes)
    return data


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda: fraud("device", x=data_of("fraud")["device"].x / 0), r"store 'device'.*feature in `x`"),
        (
            lambda: fraud("edge", edge_index=torch.tensor([[0], [9999]])),
            r"store \('account'.*`edge_index` names node 9999",
        ),
        (lambda: fraud("edge", edge_attr=torch.rand(2, 3)), r"store \('account'.*`edge_attr` has 2 rows"),
        (lambda: fraud("account", y=torch.zeros(3)), r"store 'account'.*`y` has 3 labels"),
        (lambda: fraud("device", train_mask=torch.ones(1)), 'set `node_type` to "account" or "device"'),
        (lambda: data_of("node-labels").clone().update({"y": -torch.ones(200, 3)}), "missing label as NaN"),
        (lambda: TemporalData(src=torch.zeros(1), dst=torch.zeros(1)), "temporal graphs are not supported"),
    ],
)
def test_bad_data_names_its_store_and_attribute(data, message):
    with pytest.raises(AuditError, match=message):
        NODES.prepare(data())


def test_the_predicted_type_is_named_where_several_have_labels():
    data = fraud("device", train_mask=torch.ones(1))
    assert get_task(NODES.name, "account").prepare(data).graph.schema.asked == "account"
    with pytest.raises(AuditError, match="no node_type 'acount'"):
        get_task(NODES.name, "acount").prepare(data)


@pytest.mark.parametrize("name", [name for name, client in CLIENTS.items() if client.task != "embedding"])
def test_an_export_tells_the_level_of_its_task_from_the_data(name):
    assert task_of(data_of(name)).split("-")[0] == CLIENTS[name].task.split("-")[0]


def test_a_saved_heterogeneous_graph_gets_a_split_of_its_links_without_their_reverses(tmp_path):
    data = data_of("fraud")
    torch.save(data, tmp_path / "g.pt")
    kind = data.edge_types[0]
    dataset = load_dataset("link-prediction", DataSource(file="g.pt", edge_type=kind[1], split=1), tmp_path)
    held = {frozenset(pair) for pair in dataset.test.items[dataset.test.y == 1].tolist()}
    assert held
    assert not held & {frozenset(pair) for pair in dataset.graph.edge_index.T.tolist()}


def test_triples_that_masks_split_keep_the_held_out_ones_out_of_the_graph():
    whole, place = data_of("transe")["train"], torch.arange(data_of("transe")["train"].num_edges) % 5
    data = whole.clone().update({"train_mask": place > 0, "test_mask": place == 0})
    dataset = get_task("link-prediction", attributes=["edge_type"]).prepare(data)
    assert (dataset.graph.edges, len(dataset.test)) == (int((place > 0).sum()), int((place == 0).sum()))
    choice = Choice(Design(None, 0), "pool", 0)
    kept = choice.selection(choice.design.cohort(dataset)).kept.items
    assert dataset.task.prepare(choice(dataset).source).train.items.unique(dim=0).equal(kept.unique(dim=0))


def test_a_table_of_edges_holds_their_labels(tmp_path):
    (tmp_path / "n.csv").write_text("id,age\na,1\nb,2\n")
    (tmp_path / "e.csv").write_text(
        "source,target,amount,label,split\na,b,5,ok,train\na,b,9,fraud,train\nb,a,2,ok,test\n"
    )
    dataset = load_dataset("edge-classification", DataSource(nodes="n.csv", edges="e.csv"), tmp_path)
    assert (dataset.train.y.tolist(), dataset.test.items.tolist()) == ([1, 0], [[1, 0, 2]])
    assert dataset.graph.edge_values()["edge_attr"].tolist() == [[5], [9], [2]]


def test_a_student_embeds_categories_and_does_not_read_them_as_sizes():
    dataset = dataset_of("molecules")
    coded = encoding_for(usual_models(dataset.task).shapes[0], dataset).features(dataset.graph)
    x = dataset.graph.tensors()["x"]
    own = coded[:200, : sum(len(column.unique()) for column in x.T)]
    # Any two categories of a column lie equally far apart.
    assert torch.equal(torch.cdist(own, own, p=1), 2.0 * (x[:200, None] != x[:200]).sum(2))


def test_a_graph_too_large_for_one_pass_is_asked_on_neighbourhoods(monkeypatch):
    data = node_graph(3000, features=20, degree=3)
    dataset, module = NODES.prepare(data), GraphSAGE(20, 8, 2, 5)
    expected = module(data.x, data.edge_index).detach()
    monkeypatch.setattr(sampling, "MOST_EDGES", 4000)
    few = dataset.query(items := torch.tensor([[2999], [4], [77]]))
    assert few.edges < 2000
    torch.testing.assert_close(ModuleModel(module, dataset).ask(few), expected[items[:, 0]])
    calls = [*Probes(0).queries(dataset).values(), *Design(None, 0).cohort(dataset).queries[WITH_EDGES]]
    assert max(call.edges for call in calls) <= 4000 < data.num_edges
    assert digest(dataset.query(items).tensors()) == digest(few.tensors())


def test_a_label_that_is_one_cell_of_a_table_can_be_hashed():
    cell = torch.rand(4, 3).T[1:2, 2]
    assert digest(Data(y=cell)) == digest(Data(y=torch.tensor([float(cell)])))


@pytest.mark.parametrize(
    ("name", "cause"), [("y", "cannot be given"), ("smiles", "cannot be given"), ("pos", "no attribute")]
)
def test_labels_text_and_missing_attributes_are_not_carried(name, cause):
    with pytest.raises(AuditError, match=cause):
        get_task("graph-regression", attributes=[name]).prepare(data_of("descriptors"))


def test_of_a_graph_as_a_whole_only_single_numbers_are_carried():
    data = data_of("rgcn").clone().update({"num_relations": 3, "nearest": data_of("rgcn").edge_index})
    assert NODES.carrying("num_relations").prepare(data).graph.schema.constants == (("num_relations", 3),)
    with pytest.raises(AuditError, match="`nearest` cannot be given"):
        NODES.carrying("nearest").prepare(data)


def test_one_recommenders_graph_trains_on_its_edges_and_tests_on_its_other_pairs():
    splits = data_of("lightgcn")
    held = splits["test"].edge_label_index[:, splits["test"].edge_label == 1]
    data = Data(edge_index=splits["train"].edge_index, edge_label_index=held, num_nodes=180)
    dataset = get_task("link-prediction").prepare(data)
    assert (len(dataset.train), len(dataset.test)) == (data.num_edges // 2, held.shape[1])
    assert dataset.graph.items[:, 0].max() < 100 <= dataset.graph.items[:, 1].min()
    choice = Choice(Design(None, 0), "pool", 0)
    assert choice(dataset).source.num_edges == 2 * len(choice.selection(choice.design.cohort(dataset)).kept)


def test_a_link_is_withheld_from_its_own_reverse_where_another_relation_holds_it_too():
    data = HeteroData(user={"num_nodes": 20}, item={"num_nodes": 20})
    views = torch.cartesian_prod(torch.arange(20), torch.arange(20)).T
    data["user", "views", "item"].edge_index, data["user", "buys", "item"].edge_index = views, views[:, ::3]
    dataset = get_task("link-prediction", edge_type="buys").prepare(ToUndirected()(data))
    edited = Choice(Design(None, 0), "pool", 0)(dataset).source
    assert torch.equal(edited["rev_buys"].edge_index.flip(0), edited["buys"].edge_index)
    assert (edited["buys"].num_edges, edited["rev_views"].num_edges) == (67, 400)


@pytest.mark.parametrize("scale", [lambda y: y, lambda y: (y - y.mean()) / y.std(), lambda y: y.log() - 12])
def test_an_exact_answer_is_close_on_any_scale_that_train_gave_the_labels(scale):
    y = (12 + torch.randn(200, generator=generator())).exp()
    answers = torch.cat([scale(y)[:120], scale(y)[120:].flip(0)])
    closeness = Regression().confidence(answers[:, None], y, y).sigmoid()
    assert closeness[:120].min() > 0.95 > 0.7 > closeness[120:].mean()


def test_scores_that_only_rank_are_read_as_log_odds_on_any_scale():
    cohort, model = Design(None, 0).cohort(dataset_of("transe")), model_of("transe")
    plain, shrunk = (
        cohort.logits(lambda query, f=f: f * model.ask(query) - 5, WITH_EDGES) for f in (1, 0.01)
    )
    assert (
        model.ask(cohort.queries[WITH_EDGES][0]).max() < 0 < plain.median()
    )  # TransE gives minus a distance
    torch.testing.assert_close(plain, shrunk, atol=0.02, rtol=0.02)


@pytest.mark.parametrize("task", ["edge-classification", "edge-regression"])
def test_a_table_of_edges_with_only_its_header_is_refused(task, tmp_path):
    (tmp_path / "n.csv").write_text("id,age\na,1\nb,2\n")
    (tmp_path / "e.csv").write_text("source,target,label,split\n")
    with pytest.raises(AuditError, match=r"e\.csv: it has no rows"):
        load_dataset(task, DataSource(nodes="n.csv", edges="e.csv"), tmp_path)
