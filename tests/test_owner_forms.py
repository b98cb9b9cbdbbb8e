"""The forms in which owners write their models and their data."""

import tempfile
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCN, GCNConv, global_mean_pool
from torch_geometric.transforms import OneHotDegree

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.findings.common import Check
from gnnguard_audit.models.binding.torch_inputs import call
from gnnguard_audit.models.binding.uncarried import check_stock_weights
from gnnguard_audit.models.health import RELABELLED, REPEATED, allowing_for
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.recipes.made_features import with_made_features
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.recipe import Architecture
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.tasks import get_task
from gnnguard_audit.usercode.memory import MemoryCode
from tests.support import GRAPH, LINK, MATCH, NODE, SOURCES, dataset_for

X, EDGES, PAIRS = (
    torch.arange(12.0).view(4, 3),
    torch.tensor([[0, 1], [1, 2]]),
    torch.tensor([[0, 3], [2, 1]]),
)
BATCH, VALUES = torch.tensor([0, 0, 0, 1]), torch.tensor([0.5, 2.0])
ONE = {"x": X, "edge_index": EDGES}
LINKS, MANY = {**ONE, "edge_label_index": PAIRS}, {**ONE, "batch": BATCH}
TWO = {f"{name}_{side}": value * side for side in (1, 2) for name, value in MANY.items()}


def module_of(**methods):
    return type("Net", (nn.Module,), {name: staticmethod(method) for name, method in methods.items()})()


@pytest.mark.parametrize(
    ("given", "forward", "expected"),
    [
        (ONE, lambda edge_index: edge_index, EDGES),
        (ONE, lambda g: g.x, X),
        (ONE, lambda features, adj: adj, EDGES),
        ({**ONE, "edge_attr": VALUES}, lambda x, edge_index, edge_weight=None: edge_weight, VALUES),
        ({**ONE, "edge_attr": X[:2]}, lambda x, edge_index, edge_weight=None: edge_weight or x, X),
        ({**ONE, "edge_attr": VALUES}, lambda x, edge_index, edge_type=None: edge_type or x, X),
        (LINKS, lambda x, edge_index, src, dst: dst, PAIRS[1]),
        (LINKS, lambda data, pairs: pairs, PAIRS),
        (LINKS, lambda x, edge_index, labels=None: labels or x, X),
        ({**MANY, "edge_attr": VALUES}, lambda x, ei, ea, b: b, BATCH),
        (MANY, lambda batch: batch.batch, BATCH),
        (MANY, lambda x, edge_index, batch_idx=None: batch_idx, BATCH),
        (MANY, lambda x, edge_index, batch, batch_size: torch.tensor([batch_size]), torch.tensor([2])),
        (TWO, lambda x_s, x_t, edge_index_s, edge_index_t, batch_s, batch_t: x_t, 2 * X),
        (TWO, lambda x0, edge_index0, batch0, x1, edge_index1, batch1: x1, 2 * X),
        (TWO, lambda left, right: right.x, 2 * X),
    ],
)
def test_each_parameter_gets_what_it_means(given, forward, expected):
    assert torch.equal(call(module_of(forward=forward), given, 3), expected)


@pytest.mark.parametrize("encoder", ["encode", "forward"])
@pytest.mark.parametrize(
    "decode",
    [
        lambda z, index: z[index[0], 0] - z[index[1], 1],
        lambda z, src, dst: z[src, 0] - z[dst, 1],
        lambda z_i, z_j: z_i[:, 0] - z_j[:, 1],
        lambda z, pos, neg: z[torch.cat([pos, neg], 1)[0], 0] - z[torch.cat([pos, neg], 1)[1], 1],
    ],
)
def test_a_link_predictor_s_own_decoder_is_used(encoder, decode):
    module = module_of(**{encoder: lambda x, edge_index: 2 * x}, decode=decode)
    assert call(module, LINKS, 1).tolist() == [-14, 10]


def test_a_plain_network_gets_the_features_and_a_single_logit_is_found_beside_embeddings():
    assert torch.equal(call(nn.Sequential(nn.ReLU()), ONE, 3), X)
    assert torch.equal(call(module_of(forward=lambda x, edge_index: (x, x[:, 0])), ONE, 2), X[:, 0])


@pytest.mark.parametrize(
    ("forward", "cause"),
    [(lambda: X, "its graph is built in"), (lambda x, edge_index, edge_type: x, "forward needs `edge_type`")],
)
def test_a_model_that_cannot_be_asked_is_refused_by_name(forward, cause):
    with pytest.raises(AuditError, match=cause):
        ModuleModel(module_of(forward=forward), dataset_for(NODE)).ask(dataset_for(NODE).graph)


def with_attributes(task, **values):
    source = SOURCES[task]()
    parts = [[source]] if task == NODE else [[p] if task == LINK else p for p in source.values()]
    for entry in (entry for part in parts for entry in part):
        for graph in entry[:2] if task == MATCH else [entry]:
            graph.update(values)
    return get_task(task).prepare(source)


def asked(forward, task=NODE, **values):
    dataset = with_attributes(task, **values)
    module = forward if isinstance(forward, nn.Module) else module_of(forward=forward)
    return ModuleModel(module, dataset).ask(dataset.graph)


class Typed(nn.Module):
    def forward(self, x, edge_index, edge_type: torch.Tensor | None = None):
        return x if edge_type is None else x + edge_type.sum()


@pytest.mark.parametrize(
    ("task", "name", "forward"),
    [
        (NODE, "pos", lambda data: torch.cat([data.x, data.pos], 1)),
        (NODE, "pos", lambda data: data.x if data.pos is None else data.x * data.pos),
        (NODE, "pos", lambda data: data.clone().to("cpu").pos.float()),
        (NODE, "z", lambda data: F.embedding(data["z"], X) if "z" in data else data.x),
        (NODE, "edge_time", lambda data: data.x + getattr(data, "edge_time", 0)),
        (NODE, "smiles", lambda data: data.x * data.smiles.count("C")),
        (NODE, "edge_type", Typed()),
        (NODE, "edge_type", lambda x, edge_index, etype=None: x if etype is None else x[etype]),
        (NODE, "feat", lambda feat, edge_index: feat + 1),
        (NODE, "weight", GCN(100, 4, 1)),
        (LINK, "edge_time", lambda x, edge_index, t=None: x if t is None else x * t),
        (GRAPH, "z", lambda z, batch: z + 1),
        (GRAPH, "pos", lambda batch: global_mean_pool(batch.pos, batch.batch)),
        (MATCH, "pos", lambda first, second: second.pos.sum(1)),
        (MATCH, "pos", lambda x_1, x_2, pos_1=None, pos_2=None: x_1 if pos_2 is None else pos_2 + 1),
    ],
)
def test_an_attribute_that_a_model_uses_and_no_query_carries_is_refused_by_name(task, name, forward):
    with pytest.raises(AuditError, match=f"it reads `{name}`, which this audit does not carry"):
        asked(forward, task, **{name: X})


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is")
def test_torchscript_labels_and_a_missing_attribute_are_refused_by_name_too():
    for name, forward, values in (
        ("edge_type", torch.jit.script(Typed()), {"edge_type": X}),
        ("train_mask", lambda data: data.x * data.train_mask[:, None], {}),
        ("pos", lambda data: data.x * data.pos, {}),
    ):
        with pytest.raises(AuditError, match=f"it reads `{name}`"):
            asked(forward, **values)


@pytest.mark.parametrize(
    "forward",
    [
        lambda data: (data.clone().to("cpu").x[: data.num_nodes], data.y, data.pos, data.num_edges),
        lambda data: data.x if data.y is None else F.cross_entropy(data.x, data.y),
        lambda x, adj_t, pos=None, y=None: x[: adj_t.shape[1]] if y is None else F.cross_entropy(x, y),
        lambda x, edge_index, edge_weight=None, batch=None: x,
    ],
)
def test_attributes_that_no_model_uses_change_nothing(forward):
    extra = {"pos": X, "smiles": "CC", "num_classes": 5, "names": ["a"], "adj_t": X, "weight": X}
    assert torch.equal(asked(forward, **extra), dataset_for(NODE).graph.features)


def test_a_stock_gcn_beside_values_that_may_be_its_weights_is_refused():
    values, gcn = torch.rand(dataset_for(NODE).graph.edge_index.shape[1], 2), Architecture(kind="gcn")
    for name in ("edge_attr", "weight"):
        dataset = with_attributes(NODE, **{name: values[:, :1]})
        with pytest.raises(AuditError, match=f"`{name}` as its edge weights"):
            check_stock_weights(gcn, dataset, "the target")
        check_stock_weights(Architecture(kind="sage"), dataset, "the target")
    for clear in ({"edge_attr": values}, {"edge_attr": values[:, 0], "edge_weight": values[:, 1]}):
        check_stock_weights(gcn, with_attributes(NODE, **clear), "the target")


def test_one_number_a_node_reaches_an_embedding_as_it_was_given():
    data = SOURCES[NODE]()
    data.x, table = data.y.clone(), nn.Embedding(5, 5)
    dataset = get_task(NODE).prepare(data)
    answers = ModuleModel(module_of(forward=lambda x, edge_index: table(x)), dataset).ask(dataset.graph)
    assert torch.equal(answers, table(data.x))
    assert (dataset.graph.width, dataset.source.x.dim()) == (1, 1)


def test_train_receives_link_splits_as_load_returned_them():
    splits = SOURCES[LINK]()
    _, val, _ = get_task(LINK).prepare(tuple(splits.values())).source_on("cpu")
    assert torch.equal(val.edge_label_index, splits["val"].edge_label_index)


def test_splits_in_another_form_are_refused_by_name():
    with pytest.raises(AuditError, match="data loaders"):
        get_task(GRAPH).prepare({name: DataLoader(part, 32) for name, part in SOURCES[GRAPH]().items()})
    with pytest.raises(AuditError, match="ToSparseTensor"):
        get_task(NODE).prepare(Data(X, adj_t=torch.eye(4)))
    with pytest.raises(AuditError, match="train_data"):
        get_task(LINK).prepare({"train_data": SOURCES[LINK]()["train"]})


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = GCNConv(-1, 3)

    def forward(self, data):
        x = torch.ones(data.num_nodes, 2) if data.x is None else data.x
        return global_mean_pool(self.conv(x, data.edge_index), data.batch)


def featureless(transform):
    """The data as an audit takes it, of a recipe that passes each graph through the transform."""

    def train(model, splits):
        model(Batch.from_data_list([transform(graph) for graph in splits["train"][:9]]))

    splits = {
        name: [Data(edge_index=g.edge_index, y=g.y, num_nodes=len(g.x)) for g in part]
        for name, part in SOURCES[GRAPH]().items()
    }
    return as_asked(get_task(GRAPH).prepare(splits), Pooled, train)


def as_asked(dataset, build, train):
    with tempfile.TemporaryDirectory() as cache:
        pool = Pool(dataset, Runtime(cache=Path(cache), workers=1))
        return with_made_features(pool, Recipe(MemoryCode.of(build), MemoryCode.of(train)))


@pytest.mark.parametrize(("shift", "rescaled"), [(0, False), (100, True)])
def test_features_that_train_centres_are_taken_if_its_models_need_them(shift, rescaled):
    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.ones(1))

        def forward(self, edge_index, x):
            return self.scale * x

    def train(model, data):
        model(data.edge_index, data.x - data.x.mean(0))

    data = SOURCES[NODE]()
    data.x = F.one_hot(data.y) + shift * torch.arange(5.0)
    asked = as_asked(get_task(NODE).prepare(data), Reader, train).graph.features
    assert torch.equal(asked, data.x - data.x.mean(0) if rescaled else data.x)


def test_models_are_asked_with_the_features_that_the_recipe_makes():
    ones, degrees = featureless(lambda graph: graph), featureless(OneHotDegree(12))
    assert torch.equal(ones.graph.features, torch.ones(ones.graph.nodes, 2))
    assert torch.equal(degrees.graph.features, F.one_hot(degrees.graph.edge_index[0].bincount(), 13).float())
    assert ones.source["train"][0].x is None
    assert ones.digest != degrees.digest


def test_a_recipe_that_reads_the_random_attributes_keeps_them():
    dataset = featureless(lambda graph: graph.update({"x": graph.x + 0}))
    assert dataset.graph.width == dataset.source["train"][0].x.shape[1] == 8


def test_features_that_cannot_be_made_again_are_refused():
    with pytest.raises(AuditError, match="Make them in `load`"):
        featureless(lambda graph: graph.update({"x": torch.rand(graph.num_nodes, 3)}))


def test_renumbering_does_not_count_where_the_target_has_a_table_of_nodes():
    dataset, failed = dataset_for(NODE), (Check(RELABELLED, False, ""), Check(REPEATED, False, ""))

    def outcomes(forward):
        target = ModuleModel(module_of(forward=forward), dataset)
        return [check.passed for check in allowing_for(target, dataset.graph, failed, torch.Generator())]

    assert outcomes(lambda edge_index: dataset.graph.features) == [None, False]
    assert outcomes(lambda x, edge_index: x) == [False, False]
