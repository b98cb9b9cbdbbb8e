"""An edge list with no node table."""

import pytest

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.settings.sources import Columns, DataSource
from tests.support import LINK, NODE
from tests.test_data_files import SAVED_AS, load

EDGES = "source,target,weight\nb,a,0.5\nb,c,1\nd,a,2\n"


def edge_list(folder, text, task=LINK, **keys):
    (folder / "edges.csv").write_text(text)
    return load(folder, task, edges="edges.csv", **keys)


@pytest.mark.parametrize("saved", SAVED_AS)
def test_it_is_the_graph_that_a_table_of_its_sorted_ids_gives(saved, tmp_path):
    alone = edge_list(tmp_path, SAVED_AS[saved](EDGES))
    (tmp_path / "nodes.csv").write_text("id\na\nb\nc\nd\n")
    assert alone.digest == edge_list(tmp_path, EDGES, nodes="nodes.csv").digest
    assert alone.random_attributes


@pytest.mark.parametrize(
    ("text", "ends", "nodes"),
    [
        ("3 0\n5 3\n", [[3, 5], [0, 3]], 6),
        ("# Votes\n# FromNodeId\tToNodeId\n10\t9\n9\t100\n", [[1, 0], [0, 2]], 3),
        ("src,dst\n0,99999999999\n", [[0], [1]], 2),
        ("src,dst\n007,7\n08,09\n", [[0, 1], [3, 2]], 4),
    ],
)
@pytest.mark.parametrize("task", [LINK, "embedding"])
def test_numbers_from_0_are_kept_and_other_ids_are_sorted(text, ends, nodes, task, tmp_path):
    graph = edge_list(tmp_path, text, task).graph
    assert (graph.edge_index.tolist(), graph.nodes) == (ends, nodes)


def test_a_node_that_only_a_held_out_pair_names_is_a_node(tmp_path):
    (tmp_path / "pairs.csv").write_text("source,target,label,split\na,e,1,test\na,c,0,test\n")
    dataset = edge_list(tmp_path, EDGES, pairs="pairs.csv", undirected=True)
    assert (dataset.graph.nodes, dataset.graph.edges) == (5, 6)
    assert (dataset.test.items.tolist(), dataset.test.y.tolist()) == ([[0, 4], [0, 2]], [1, 0])


def test_edges_may_have_labels(tmp_path):
    text = "from,to,label,split\na,b,fraud,train\nb,c,fair,train\nc,a,fair,test\n"
    dataset = edge_list(tmp_path, text, "edge-classification")
    assert (dataset.train.y.tolist(), dataset.test.y.tolist()) == ([1, 0], [0])


@pytest.mark.parametrize(
    ("text", "keys", "words"),
    [
        ("source,target\n", {}, "it has no rows"),
        ("source,target\n0,1\n2,\n", {}, "row 3: its `target` is empty"),
        ("source,target\n0,1\n1,2\n2,NA\n", {}, "row 4: its target 'NA' is no plain whole number"),
        ("person,friend\nann,bo\nbo,cy\n", {}, "row 1: it may be a header"),
        ("user,item\n0,1\n1,0\n", {"columns": Columns(source="user", target="item")}, "would become one"),
        ("source;target;weight\n0;1;0,5\n1;2;1.200\n", {}, "row 3: the point in '1.200'"),
        (EDGES, {"task": NODE}, "node-classification from tables needs `nodes`"),
    ],
)
def test_a_fault_is_named(text, keys, words, tmp_path):
    with pytest.raises(AuditError, match=words):
        edge_list(tmp_path, text, **keys)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"nodes": "n"}, "`nodes` needs `edges`"),
        ({"edges": "e", "graphs": "g"}, "`graphs` needs `nodes`"),
        ({"edges": "e", "file": "f"}, "not `file` and `edges`"),
        ({"edges": "e", "options": {"kekulize": True}}, "`options` needs `dataset`"),
        ({"edges": "e", "columns": Columns(label=("a", "b"))}, "with no other table"),
    ],
)
def test_keys_that_do_not_go_together(keys, words):
    with pytest.raises(ValueError, match=words):
        DataSource(**keys)
