"""Made-up data in the folders of the Open Graph Benchmark."""

import numpy as np
import pandas as pd
import pytest
import torch

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.privacy.design import Choice, Design
from tests.model_files import Payload
from tests.support import GRAPH, LINK, NODE
from tests.test_data_files import load

EDGES, NAN = [[0, 1], [2, 1], [3, 0]], float("nan")
ONE_GRAPH = {"raw/edge": EDGES, "raw/num-node-list": [24], "raw/num-edge-list": [3]}
NODES = {
    **ONE_GRAPH,
    "raw/node-feat": np.arange(48).reshape(24, 2) / 2,
    "raw/node-label": np.arange(24) % 3,
    "raw/node_year": np.arange(2000, 2024),
    **{"split/time/train": range(12), "split/time/valid": [12], "split/time/test": range(13, 23)},
}
MOLECULES = {
    **{"raw/edge": [[0, 1], [0, 2], [2, 1]], "raw/num-node-list": [2, 1, 3], "raw/num-edge-list": [1, 0, 2]},
    **{"raw/node-feat": np.arange(12).reshape(6, 2), "raw/edge-feat": [[1, 0], [2, 0], [3, 1]]},
    "raw/graph-label": [[1, NAN], [0, 1], [0, 0]],
    **{"split/scaffold/train": [2, 0], "split/scaffold/valid": [1], "split/scaffold/test": [1]},
}


def write(folder, files):
    for name, rows in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".pt"):
            torch.save(rows, folder / name)
        else:
            pd.DataFrame(rows).to_csv(folder / f"{name}.csv.gz", header=False, index=False)


def ogb(folder, name, files, task=NODE, **keys):
    write(folder / name.replace("-", "_"), files)
    return load(folder, task, dataset=name, root=".", **keys)


def test_nodes(tmp_path):
    dataset = ogb(tmp_path, "ogbn-arxiv", NODES, attributes=("node_year",))
    data = dataset.source
    assert data.edge_index.T.tolist() == EDGES
    assert (data.x.dtype, data.y.dtype, data.y.shape) == (torch.float32, torch.long, (24, 1))
    assert [len(part) for part in (dataset.train, dataset.val, dataset.test)] == [12, 1, 10]
    assert dataset.graph.tensors()["node_year"][5].tolist() == [2005]
    assert Choice(Design(None, 0), "pool", 0)(dataset).source.y.shape == (24, 1)
    for root in ("ogbn_arxiv", "ogbn_arxiv/raw"):
        assert load(tmp_path, dataset="OGBN-arxiv", root=root, undirected=True).graph.edges == 6
    with pytest.raises(AuditError, match="raw files of ogbn-products are not here"):
        load(tmp_path, dataset="ogbn-products", root="ogbn_arxiv")


@pytest.mark.parametrize(
    ("name", "options"), [("ogbn-products", None), ("ogbn-own", {"add_inverse_edge": True})]
)
def test_each_edge_is_followed_by_its_reverse_where_ogb_adds_it(name, options, tmp_path):
    data = ogb(tmp_path, name, {**NODES, "raw/edge-feat": [0.5, 1, 2]}, options=options).source
    assert data.edge_index.tolist() == [[0, 1, 2, 1, 3, 0], [1, 0, 1, 2, 0, 3]]
    assert data.edge_attr[:, 0].tolist() == [0.5, 0.5, 1, 1, 2, 2]


def test_molecules_keep_whole_features_and_missing_labels(tmp_path):
    dataset = ogb(tmp_path, "ogbg-moltox21", MOLECULES, GRAPH)
    last, first = dataset.source["train"]
    assert (last.x.dtype, last.edge_attr.dtype) == (torch.long, torch.long)
    assert (last.x[:, 0].tolist(), last.edge_attr[:, 0].tolist()) == ([6, 8, 10], [2, 2, 3, 3])
    assert last.edge_index.tolist() == [[0, 2, 2, 1], [2, 0, 1, 2]]
    assert (first.y.isnan().tolist(), dataset.head.id) == ([[False, True]], "several labels")


def link_splits(train, held):
    parts = {"train": train, "valid": held, "test": held}
    return {f"split/time/{n}.pt": {k: np.array(v) for k, v in part.items()} for n, part in parts.items()}


def test_links(tmp_path):
    splits = link_splits({"edge": EDGES}, {"edge": [[4, 5]], "edge_neg": [[6, 7], [8, 9]]})
    dataset = ogb(tmp_path, "ogbl-collab", {**ONE_GRAPH, "raw/edge_weight": [1, 2, 3], **splits}, LINK)
    assert (dataset.train.items.tolist(), dataset.graph.nodes) == (EDGES, 24)
    assert (dataset.test.items.tolist(), dataset.test.y.tolist()) == ([[4, 5], [6, 7], [8, 9]], [1, 0, 0])
    assert dataset.graph.edge_weight.tolist() == [1, 1, 2, 2, 3, 3]


def test_triples(tmp_path):
    train = {"head": [0, 2, 3], "relation": [0, 1, 0], "tail": [1, 1, 0]}
    splits = link_splits(train, {"head": [4], "relation": [1], "tail": [5], "tail_neg": [[6, 7]]})
    files = {**ONE_GRAPH, "raw/edge_reltype": train["relation"], **splits}
    dataset = ogb(tmp_path, "ogbl-wikikg2", files, LINK, attributes=("edge_type",))
    assert (dataset.test.items.tolist(), dataset.graph.edges) == ([[4, 5, 1]], 3)


def test_a_split_runs_no_code(tmp_path):
    splits = link_splits({"edge": [Payload(tmp_path / "ran")]}, {"edge": EDGES})
    with pytest.raises(AuditError, match=r"train\.pt.*was not opened"):
        ogb(tmp_path, "ogbl-ddi", {**ONE_GRAPH, **splits}, LINK)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "files", "keys", "words"),
    [
        ("ogbn-own", NODES, {}, "add_inverse_edge = true"),
        ("ogbn-arxiv", {**NODES, "split/random/train": [0]}, {}, "holds random, time.*split_type"),
        ("ogbn-arxiv", {**NODES, "raw/node-label": [0, 1]}, {}, "it has 2 rows.*call for 24"),
        ("ogbn-arxiv", {**NODES, "split/time/test": [24]}, {}, "`test` names node 24"),
        ("ogbn-arxiv", NODES, {"task": GRAPH}, "Check `task`"),
        ("ogbn-mag", {"raw/triplet-type-list": [["a", "to", "b"]]}, {}, "heterogeneous.*`load`"),
        ("ogbg-code2", {**MOLECULES, "raw/graph-label": ["get", "set", "run"]}, {"task": GRAPH}, "`load`"),
    ],
)
def test_a_fault_is_named(name, files, keys, words, tmp_path):
    with pytest.raises(AuditError, match=words):
        ogb(tmp_path, name, files, **keys)
