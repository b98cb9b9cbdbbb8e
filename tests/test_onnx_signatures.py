"""Whatever signature a file has, it gives PyTorch's answers on every query, or says why it cannot."""

import tomllib
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.nn import global_mean_pool
from torch_geometric.utils import to_dense_adj

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.query import Query
from gnnguard_audit.models.onnx.layout import Layout, TooLarge, pad, pieces
from tests.exports import add, dense_gcn, export, gcn, layers, opened, untrained
from tests.support import GRAPH, LINK, MATCH, NODE, dataset_for

weights = {task: untrained(task).state_dict() for task in (NODE, LINK, GRAPH)}.get


def node(x, edge_index):
    return gcn(weights(NODE), x, edge_index)


def encoder(x, edge_index):
    return gcn(weights(LINK), x, edge_index)


def link(x, edge_index, pairs):
    z = encoder(x, edge_index)
    return (z[pairs[0]] * z[pairs[1]]).sum(-1)


def mean_of(h, batch, count):
    room = h.new_zeros(count, h.shape[1])
    return add(h, batch, room) / add(torch.ones_like(h), batch, room).clamp(min=1)


def graph(x, edge_index, batch, count=None):
    h = gcn(weights(GRAPH), x, edge_index)
    return mean_of(h, batch, count or batch.max() + 1)[:, :3]


def single(x, edge_index):
    return gcn(weights(GRAPH), x, edge_index).mean(0, keepdim=True)[:, :3]


def compare(first, second):
    return (first * second.exp()).sum(-1)  # not symmetric, so that swapped sides show


def match(x_1, edges_1, batch_1, x_2, edges_2, batch_2):
    return compare(graph(x_1, edges_1, batch_1), graph(x_2, edges_2, batch_2))


def masked(x, adjacency, mask):
    h = dense_gcn(weights(GRAPH), x, adjacency) * mask[..., None]
    return (h.sum(1) / mask.sum(1, keepdim=True))[:, :3]


def frozen_nodes(x, edge_index):
    def frozen(messages, target, like):
        return add(messages, target, torch.zeros(300, int(like.shape[1])))

    return gcn(weights(NODE), x, edge_index, frozen)


def six_outputs(x, edge_index):
    hidden, logits = layers(weights(NODE), x, edge_index)
    return hidden, hidden.relu(), logits.argmax(1), logits.softmax(1), logits, hidden.sum(0)


TRUTH = {NODE: node, LINK: link, GRAPH: graph, MATCH: match}


def arguments(task, count):
    dataset = dataset_for(task)
    return list(dataset.level.arguments(dataset.graph.asking(dataset.graph.items[:count])).values())


X, EDGES = arguments(NODE, 1)
ADJACENCY = to_dense_adj(EDGES, max_num_nodes=300)[0]
LX, LEDGES, PAIRS = arguments(LINK, 250)
BATCH = dict(zip(("x", "edge_index", "batch"), arguments(GRAPH, 7), strict=True))
ONE = dict(zip(("x", "edge_index", "batch"), arguments(GRAPH, 1), strict=True))
SQUARE = {"x": {0: "n"}, "adj": {0: "n", 1: "n"}}
FIXED = {"dynamic": False}
# The task, the function, its inputs, and how it is exported.
SIGNATURES = {
    "other names and order": (NODE, lambda e, x: node(x, e), {"input.1": EDGES, "onnx::Gather_0": X}, {}),
    "int32 edges": (NODE, lambda x, e: node(x, e.long()), {"x": X, "edges": EDGES.int()}, {}),
    "edges as rows": (NODE, lambda x, e: node(x, e.T), {"nodeFeatures": X, "links": EDGES.T}, {}),
    "senders and receivers": (
        NODE,
        lambda x, r, s: node(x, torch.stack([s, r])),
        {"x": X, "receivers": EDGES[1], "senders": EDGES[0]},
        {},
    ),
    "edge attributes": (
        NODE,
        lambda x, e, a: gcn(weights(NODE), x, e, edge_weight=a[:, 0]),
        {"x": X, "edge_index": EDGES, "edge_attr": torch.ones(EDGES.shape[1], 1)},
        {},
    ),
    "float64": (NODE, lambda x, e: node(x.float(), e).double(), {"x": X.double(), "edge_index": EDGES}, {}),
    "dense adjacency": (
        NODE,
        lambda x, a: dense_gcn(weights(NODE), x, a),
        {"x": X, "adj": ADJACENCY},
        {"dynamic": SQUARE},
    ),
    "dense, fixed, with a batch axis": (
        NODE,
        lambda a, x: dense_gcn(weights(NODE), x, a),
        {"in0": ADJACENCY[None], "in1": X[None]},
        FIXED,
    ),
    "normalised adjacency": (
        NODE,
        lambda x, a: dense_gcn(weights(NODE), x, a, normalise=False),
        {"x": X, "adj_norm": ADJACENCY},
        FIXED,
    ),
    "every size fixed": (NODE, node, {"x": X, "edge_index": EDGES}, FIXED),
    "fixed edges": (NODE, node, {"x": X, "edge_index": EDGES}, {"dynamic": {"x": {0: "n"}}}),
    "an axis that is not dynamic": (NODE, frozen_nodes, {"x": X, "edge_index": EDGES}, {}),
    "six outputs": (NODE, six_outputs, {"x": X, "edge_index": EDGES}, {"outputs": list("abcdef")}),
    "pairs as rows, named first": (
        LINK,
        lambda p, x, e: link(x, e, p.T),
        {"candidates": PAIRS.T, "x": LX, "graph": LEDGES},
        {},
    ),
    "src and dst": (
        LINK,
        lambda x, e, s, d: link(x, e, (s, d)),
        {"x": LX, "edge_index": LEDGES, "src": PAIRS[0], "dst": PAIRS[1]},
        {},
    ),
    "a fixed number of pairs": (LINK, link, {"x": LX, "edge_index": LEDGES, "pairs": PAIRS}, FIXED),
    "an encoder alone": (LINK, encoder, {"x": LX, "edge_index": LEDGES}, {}),
    "a score for every pair": (
        LINK,
        lambda x, e: encoder(x, e) @ encoder(x, e).T,
        {"x": LX, "edges": LEDGES},
        FIXED,
    ),
    "one graph a call": (GRAPH, single, {"x": ONE["x"], "edge_index": ONE["edge_index"]}, {}),
    "one graph a call, with a batch": (GRAPH, lambda x, e, b: graph(x, e, b, 1), ONE, {}),
    "a frozen number of graphs": (
        GRAPH,
        lambda x, e, b: global_mean_pool(gcn(weights(GRAPH), x, e), b)[:, :3],
        BATCH,
        {},
    ),
    "a batch of fixed sizes": (GRAPH, lambda x, e, b: graph(x, e, b, 7), BATCH, FIXED),
    "the number of graphs as an input": (GRAPH, graph, {**BATCH, "num_graphs": torch.tensor(7)}, {}),
    "dense graphs with a mask": (
        GRAPH,
        masked,
        {
            "x": torch.ones(2, 20, 8),
            "adj": torch.ones(2, 20, 20),
            "mask": torch.ones(2, 20, dtype=torch.bool),
        },
        FIXED,
    ),
    "sides by their names": (
        MATCH,
        lambda xt, xs, es, et, bt, bs: match(xs, es, bs, xt, et, bt),
        {
            name: BATCH[name[:-2]].clone()
            for name in ("x_t", "x_s", "edge_index_s", "edge_index_t", "batch_t", "batch_s")
        },
        {},
    ),
    "one pair of graphs a call": (
        MATCH,
        lambda a, b, c, d: compare(single(a, b), single(c, d)),
        {f"arg{i}": value.clone() for i, value in enumerate([ONE["x"], ONE["edge_index"]] * 2)},
        {"dynamic": {f"arg{i}": {i % 2: f"size{i}"} for i in range(4)}},
    ),
}


def queries(task):
    """The real graph, copies with fewer edges and with none, a small part, and a single item."""
    dataset, rng = dataset_for(task), generator("queries")
    whole = dataset.graph.asking(dataset.graph.items[: 100 if task in (GRAPH, MATCH) else 1100])
    small = whole.keep_units(torch.arange(whole.units) < 32)
    thinned = whole.keep_edges(torch.randperm(whole.edge_index.shape[1], generator=rng)[::2])
    ends = thinned.edge_index[:, thinned.edge_index[0] < thinned.edge_index[1]]
    return [
        whole,
        whole.with_edges(torch.cat([ends, ends.flip(0)], 1)),
        whole.without_edges(),
        small.asking(dataset.level.sample_items(small, 30, rng)),
        whole.asking(whole.items[:1]),
    ]


def truth(task, query):
    level = dataset_for(task).level
    return level.rows(query, TRUTH[task](*level.arguments(query).values()))


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_signature_gives_pytorchs_answers(name, tmp_path):
    task, function, inputs, options = SIGNATURES[name]
    with opened(export(tmp_path / "m.onnx", function, inputs, **options), task) as suspect:
        assert suspect.defects == ()
        for query in queries(task):
            torch.testing.assert_close(suspect.model.ask(query), truth(task, query), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("task", "function", "inputs"),
    [
        (NODE, lambda x, e: F.layer_norm(node(x, e), (300, 5)), {"x": X, "edge_index": EDGES}),
        (NODE, lambda x: node(x, EDGES), {"x": X}),
        (GRAPH, single, {"x": torch.ones(20, 8), "edge_index": torch.zeros(2, 60, dtype=torch.long)}),
    ],
    ids=["graph-wide norm", "baked-in graph", "pooling with no batch"],
)
def test_padding_that_changes_the_answers_is_refused(task, function, inputs, tmp_path):
    with (
        opened(export(tmp_path / "m.onnx", function, inputs, **FIXED), task) as suspect,
        pytest.raises(AuditError, match="depend on the padding"),
    ):
        suspect.model.ask(queries(task)[3])


def test_a_query_past_a_fixed_size_is_refused_and_the_next_is_answered(tmp_path):
    whole, *_, small, _ = queries(NODE)
    inputs = {"x": X[:64], "edge_index": torch.zeros(2, 200, dtype=torch.long)}
    with opened(export(tmp_path / "m.onnx", node, inputs, **FIXED)) as suspect:
        with pytest.raises(AuditError, match="takes 64 nodes, 200 edges a call"):
            suspect.model.ask(whole)
        for query in (small, whole.without_edges()):
            torch.testing.assert_close(suspect.model.ask(query), truth(NODE, query))


def spec_lines(error):
    return tomllib.loads(error.value.remedy.splitlines()[1])


def test_unclear_inputs_give_the_line_to_add(tmp_path):
    path = export(tmp_path / "m.onnx", link, {"input.1": LX, "input.2": LEDGES, "input.3": PAIRS})
    with pytest.raises(AuditError, match="is not clear") as error, opened(path, LINK):
        pass
    query = queries(LINK)[0]
    with opened(path, LINK, **spec_lines(error)) as suspect:
        torch.testing.assert_close(suspect.model.ask(query), truth(LINK, query))


def test_unclear_outputs_give_the_line_to_add(tmp_path):
    inputs, query = {"x": X, "edge_index": EDGES}, queries(NODE)[0]
    path = export(tmp_path / "m.onnx", lambda x, e: (x[:, :5], node(x, e)), inputs, outputs=["l1", "l2"])
    with opened(path) as suspect, pytest.raises(AuditError, match="l1, l2 could be its answer") as error:
        suspect.model.ask(query)
    with opened(path, **spec_lines(error)) as suspect:
        torch.testing.assert_close(suspect.model.ask(query), truth(NODE, query))


def test_an_adjacency_that_may_want_normalising_is_a_defect_until_the_spec_says(tmp_path):
    function, query = SIGNATURES["normalised adjacency"][1], queries(NODE)[0]
    path = export(tmp_path / "m.onnx", function, {"x": X, "adj": ADJACENCY}, **FIXED)
    with opened(path) as suspect:
        assert "adjacency_gcn" in suspect.defects[0]
    with opened(path, inputs={"adj": "adjacency_gcn"}) as suspect:
        assert suspect.defects == ()
        torch.testing.assert_close(suspect.model.ask(query), truth(NODE, query))


@pytest.mark.parametrize(
    ("function", "inputs", "keys", "words"),
    [
        (lambda: node(X, EDGES), {}, {}, "no inputs"),
        (lambda x: x, {"x": X[:, :7]}, {}, "takes 7 features a node, and the data has 100"),
        (lambda x: x, {"x": X}, {"inputs": {"y": "x"}}, "no input `y`"),
        (lambda x: x, {"x": X}, {"inputs": {"x": "nodes"}}, "`nodes` is no role"),
        (lambda x: x, {"x": X}, {"output_name": "logits"}, "no output `logits`"),
        (
            lambda a, p, e: a.sum() + p.sum() + e.sum(),
            {"x_author": X, "x_paper": X[:, :9], "edge_index_author__writes__paper": EDGES},
            {},
            "heterogeneous",
        ),
    ],
)
def test_a_file_that_cannot_be_asked_is_refused_by_name(function, inputs, keys, words, tmp_path):
    path = export(tmp_path / "m.onnx", function, inputs)
    with pytest.raises(AuditError, match=words), opened(path, **keys):
        pass


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.integers(0, 10**6),
    st.sampled_from([(1, False), (2, False), (1, True), (2, True)]),
    st.builds(
        Layout,
        st.none() | st.integers(8, 40),
        st.none() | st.integers(1, 40),
        st.none() | st.integers(1, 6),
        spare=st.booleans(),
    ),
    st.booleans(),
)
def test_pieces_have_the_fixed_sizes_and_keep_each_items_neighbourhood(seed, kind, layout, second):
    rng, (arity, batched) = generator(seed), kind
    batch = torch.arange(24) // 4
    source = torch.randint(24, (14,), generator=rng)
    edges = torch.stack([source, source // 4 * 4 + torch.randint(4, (14,), generator=rng)])
    items = torch.randint(6 if batched else 24, (9, arity), generator=rng)
    query = Query.plain(torch.rand(24, 2, generator=rng), edges, items, batch if batched else None)
    layout = layout if batched or arity == 2 else replace(layout, items=None)

    def embedded(part, real):
        h = part.features + add(part.features[part.edge_index[0]], part.edge_index[1], part.features)
        return h if part.batch is None else add(h * real[:, None], part.batch, h[:1].expand(part.units, 2))

    expected, seen = embedded(query, torch.ones(24))[items], []
    try:
        parts = list(pieces(query, [layout] * (arity if batched else 1)))
    except TooLarge:
        assert layout.nodes or layout.edges or layout.spare
        return
    for places, sides in parts:
        seen += places.tolist()
        for side, part in enumerate(sides):
            padded = pad(part, layout, second)
            call = padded.query
            sizes = (call.nodes, call.edge_index.shape[1], call.units if batched else len(call.items))
            assert all(
                fixed in (None, size) for fixed, size in zip(vars(layout).values(), sizes, strict=False)
            )
            if padded.real.all() and call.edge_index.shape[1] > part.edge_index.shape[1]:
                continue  # self-loops on real nodes, which only the two-way check can vouch for
            found = embedded(call, padded.real)[call.items[: padded.items]]
            torch.testing.assert_close(found, expected[places][:, [side] if batched else slice(None)])
    assert sorted(seen) == list(range(9))
