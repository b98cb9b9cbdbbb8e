"""The data is read as the target was trained on it, or the model is refused for its true cause."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.data import Batch, Data
from torch_geometric.nn import DenseSAGEConv, global_mean_pool
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.utils import to_dense_adj

from gnnguard_audit.case.loading import target_from_memory
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.models.attributes import with_what_is_read
from gnnguard_audit.models.blueprint import build
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.privacy.design import Choice, Design
from gnnguard_audit.recipes.lone_batch import without_lone_batch
from gnnguard_audit.tasks import get_task
from gnnguard_audit.usercode.memory import MemoryCode
from tests.exports import GCN
from tests.model_files import RUNTIME
from tests.support import GRAPH, LINK, NODE, SOURCES, dataset_for
from tests.test_data_files import changed, from_text, load
from tests.test_owner_forms import module_of

TABLE = nn.Embedding(9, 2)
NODES = "id,atom,label,split\na,3,0,train\nb,8,1,train\nc,0,1,test\n"
EDGES = "source,target,bond\na,b,1\nb,c,2\n"


def as_trained(dataset, forward):
    module = module_of(forward=forward)
    return with_what_is_read(dataset, lambda data: ModuleModel(module, data), lambda model: model)[0]


@pytest.mark.parametrize(
    ("forward", "x", "edge_attr"),
    [
        (lambda x, edge_index: x @ torch.ones(1, 2), [[3.0], [8.0], [0.0]], torch.float32),
        (lambda x, edge_index: TABLE(x[:, 0]), [[3], [8], [0]], torch.float32),
        (lambda x, edge_index: TABLE(x), [3, 8, 0], torch.float32),
        (lambda x, edge_index, edge_attr: TABLE(x) + TABLE(edge_attr).sum(), [3, 8, 0], torch.long),
    ],
)
def test_whole_numbers_in_a_table_are_integers_for_a_target_that_needs_them(forward, x, edge_attr, tmp_path):
    dataset = as_trained(from_text(tmp_path, NODES, EDGES), forward)
    assert (repr(dataset.source.x.tolist()), dataset.source.edge_attr.dtype) == (repr(x), edge_attr)
    assert dataset.tables


@pytest.mark.parametrize(("x", "kind"), [([3, 8], torch.long), ([3, 0.5], torch.float32)])
def test_only_whole_numbers_in_an_archive_become_integers(x, kind, tmp_path):
    np.savez(tmp_path / "g.npz", x=x, edge_index=[[0], [1]], y=[0, 1], train_mask=[True, True])
    assert as_trained(load(tmp_path, file="g.npz"), lambda x, edge_index: TABLE(x)).source.x.dtype == kind


@pytest.mark.parametrize("width", [2, 3])
def test_a_label_that_is_in_no_split_is_a_class_only_if_the_target_has_an_output_for_it(width):
    data = changed(y=torch.tensor([0, 1, 2, 1, 0]), edge_attr=None)
    dataset = get_task(NODE).prepare(data)
    assert dataset.head.width == 2
    assert as_trained(dataset, lambda x, edge_index: x @ torch.ones(2, width)).head.width == width
    data.y[2] = width - 1
    data.test_mask = None
    weights = build(GCN, get_task(NODE).prepare(data)).state_dict()
    fitted, _ = with_what_is_read(
        dataset, lambda own: target_from_memory(weights, own, RUNTIME, build=GCN), lambda target: target.model
    )
    assert fitted.head.width == width


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_model_that_takes_a_matrix_is_refused_by_that_and_both_remedies_work():
    dataset, layer = dataset_for(NODE), DenseSAGEConv(100, 5)

    def asked(forward, own=dataset):
        return ModuleModel(module_of(forward=forward), own).ask(own.graph)

    for forward in (lambda x, adj: adj @ x, lambda x, adj: layer(x, adj), lambda x, adj_t: adj_t @ x):
        with pytest.raises(AuditError, match=r"its `adj(_t)?` takes an adjacency matrix.*to_dense_adj"):
            as_trained(dataset, forward)
    with pytest.raises(AuditError, match="it failed on a node-classification query"):
        asked(lambda x, adj: x @ torch.ones(3, 3))
    dense = asked(lambda x, edge_index: to_dense_adj(edge_index, max_num_nodes=len(x))[0].T @ x)
    sparse = get_task(NODE).prepare(ToSparseTensor()(SOURCES[NODE]()))
    torch.testing.assert_close(asked(lambda x, adj: adj @ x, sparse), dense)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_train_gets_an_adjacency_that_lies_beside_the_edges():
    data = ToSparseTensor(remove_edge_index=False)(SOURCES[NODE]())
    assert get_task(NODE).prepare(data).source_on("cpu").adj_t.to_dense().equal(data.adj_t.to_dense())


@pytest.mark.parametrize("nodes", [{"num_nodes": 30}, {"x": torch.ones(30, 1)}])
def test_a_recommenders_held_out_links_are_no_members(nodes):
    links = torch.cartesian_prod(torch.arange(10), torch.arange(10, 30)).T
    known, held = links[:, ::4], links[:, 1::8]
    data = Data(edge_index=torch.cat([known, known.flip(0)], 1), edge_label_index=held, **nodes)
    dataset, choice = get_task(LINK).prepare(data), Choice(Design(None, 0), "pool", 0)
    cohort = choice.design.cohort(dataset)
    assert cohort.labels.items[cohort.member].tolist() == known.T.tolist()
    assert cohort.labels.items[~cohort.member].tolist() == held.T.tolist()
    assert choice(dataset).source.num_edges == 2 * choice.chosen(cohort).sum()


def train_in_batches(graphs, size):
    for start in range(0, len(graphs), size):
        batch = Batch.from_data_list(graphs[start : start + size])
        F.batch_norm(global_mean_pool(batch.x, batch.batch), None, None, training=True)
    return len(graphs)


def test_a_training_set_that_leaves_a_batch_of_one_gets_a_graph_twice():
    dataset, train = dataset_for(GRAPH), MemoryCode.of(train_in_batches)
    count = len(dataset.train)

    def trained(size):
        return without_lone_batch(lambda own: train(own.source["train"], size), dataset, 7)

    assert (trained(count), trained(count - 1)) == (count, count + 1)
    with pytest.raises(AuditError, match="more than 1 value per channel"):
        trained(1)
