"""Edits of a graph with several types and attributes keep each row with its node or edge."""

import pytest
import torch
from torch_geometric.data import HeteroData

from gnnguard_audit.core import random_graphs
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.query import Query

BUYS, LIKES, SOLD = ("user", "buys", "item"), ("user", "likes", "user"), ("item", "sold", "user")


def shop(batched=False):
    """Users 0 to 3 and items 4 to 6. Each edge's `ends` are the ids of its two nodes."""
    data = HeteroData()
    data["user"].update({"id": torch.arange(4), "pos": torch.arange(8.0).view(4, 2)})
    data["item"].id = 4 + torch.arange(3)
    for kind, edges in {BUYS: [[0, 1, 3], [0, 0, 2]], LIKES: [[1, 2], [0, 3]], SOLD: [[2], [2]]}.items():
        data[kind].edge_index = index = torch.tensor(edges)
        data[kind].ends = torch.stack([data[kind[0]].id[index[0]], data[kind[2]].id[index[1]]], 1)
    if batched:
        data["user"].batch, data["item"].batch = torch.tensor([0, 0, 1, 1]), torch.tensor([0, 1, 1])
    return Query(data, torch.tensor([[0], [1]] if batched else [[3], [4], [6]]))


def ids(graph):
    return torch.cat([store.id for store in graph.stores.node_stores])


def joins_its_own_nodes(graph):
    return torch.equal(ids(graph)[graph.edge_index].T, torch.cat([s.ends for s in graph.stores.edge_stores]))


def test_nodes_and_edges_are_numbered_through_their_types():
    graph = shop()
    assert (graph.nodes, graph.edges, graph.node_types.tolist()) == (7, 6, [0, 0, 0, 0, 1, 1, 1])
    assert graph.edge_index.tolist() == [[0, 1, 3, 1, 2, 6], [4, 4, 6, 0, 3, 2]]


def test_features_go_back_to_their_attributes_in_their_own_dtypes():
    graph = shop()
    assert graph.features[[1, 5]].tolist() == [[1, 2, 3], [5, 0, 0]]
    moved = graph.with_features(graph.features + 1.2).stores
    assert (moved["item"].id.tolist(), moved["item"].id.dtype) == ([5, 6, 7], torch.long)
    torch.testing.assert_close(moved["user"].pos, graph.stores["user"].pos + 1.2)
    assert ids(graph).tolist() == list(range(7))


@pytest.mark.parametrize(
    ("edit", "kept", "edges"),
    [
        (lambda graph: graph.keep_edges(torch.tensor([5, 0, 3])), range(7), 3),
        (lambda graph: graph.keep_units(torch.tensor([1, 0, 1, 1, 0, 1, 1]).bool()), [0, 2, 3, 5, 6], 3),
        (lambda graph: graph.renumbered(torch.tensor([2, 0, 3, 1, 6, 4, 5])), [2, 0, 3, 1, 6, 4, 5], 6),
        (lambda graph: graph.lone_nodes(torch.tensor([1, 1, 6])), [1, 1, 6], 0),
    ],
)
def test_an_edit_keeps_each_edge_between_its_nodes(edit, kept, edges):
    edited = edit(shop())
    assert (ids(edited).tolist(), edited.edges) == (list(kept), edges)
    assert joins_its_own_nodes(edited)


def test_the_items_follow_their_nodes():
    graph = shop()
    part = graph.keep_units(torch.arange(7) != 4)
    assert ids(part)[part.items].tolist() == [[3], [6]]
    shuffled = graph.renumbered(random_graphs.shuffled_peers(graph, generator(1)))
    assert torch.equal(ids(shuffled)[shuffled.items], graph.items)


def test_graphs_of_a_batch_are_taken_with_all_their_types():
    taken = shop(batched=True).take_graphs(torch.tensor([1, 0, 1]))
    assert ids(taken).tolist() == [2, 3, 0, 1, 2, 3, 5, 6, 4, 5, 6]
    assert (taken.units, taken.edges) == (3, 9)
    assert joins_its_own_nodes(taken)
    assert torch.equal(*taken.batch[taken.edge_index])
    assert ids(shop(batched=True).keep_units(torch.tensor([False, True]))).tolist() == [2, 3, 5, 6]


def test_a_new_edge_gets_a_type_that_joins_its_nodes_or_is_left_out():
    graph = shop().with_edges(torch.tensor([[5, 0, 4, 2], [1, 5, 6, 0]]))
    found = {kind: store.edge_index.T.tolist() for kind, store in graph.stores.edge_items()}
    assert found == {BUYS: [[0, 1]], LIKES: [[2, 0]], SOLD: [[1, 1]]}
    assert shop().add_edges(torch.tensor([[0], [5]])).stores[BUYS].ends.shape == (4, 2)


def test_a_synthetic_graph_draws_each_types_values_from_that_type():
    made = random_graphs.synthetic(shop(), generator(0)).stores
    assert set(made["user"].id.tolist()) <= {0, 1, 2, 3}
    assert set(made["item"].id.tolist()) <= {4, 5, 6}
    assert made[BUYS].edge_index[1].max() < 3
