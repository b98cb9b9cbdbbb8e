"""Data in the forms in which libraries and published sets save it."""

import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse import csr_array
from torch_geometric.data import Data, InMemoryDataset

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.core.storage import file_digest
from tests.support import GRAPH, LINK, NODE, dataset_for
from tests.test_data_files import SMALL, load

LABELS, FEATURES = np.arange(6) % 2, np.arange(12.0).reshape(6, 2)


@pytest.mark.parametrize("ending", [({"num_node_labels": 2}, Data), ({"num_node_labels": 2},)])
def test_the_processed_file_of_a_tu_set(ending, tmp_path):
    graphs = dataset_for(GRAPH).source["test"]
    joined, slices = InMemoryDataset.collate(graphs)
    torch.save((joined.to_dict(), slices, *ending), tmp_path / "data.pt")
    torch.save(graphs, tmp_path / "list.pt", pickle_protocol=5)
    assert len({load(tmp_path, GRAPH, file=name, split=0).digest for name in ("data.pt", "list.pt")}) == 1


def parts(prefix, matrix):
    return {
        prefix + part: getattr(csr_array(matrix), part) for part in ("data", "indices", "indptr", "shape")
    }


@pytest.mark.parametrize("prefix", ["adj_", "adj_matrix."])
@pytest.mark.parametrize("features", [{}, parts("attr_matrix.", FEATURES), {"attr_matrix": FEATURES}])
def test_sparse_matrices_in_an_archive(prefix, features, tmp_path):
    np.savez(tmp_path / "g.npz", **parts(prefix, np.eye(6, k=2) + np.eye(6)), **features, labels=LABELS)
    dataset = load(tmp_path, file="g.npz", split=0)
    assert (dataset.graph.edges, dataset.source.y.tolist()) == (8, LABELS.tolist())
    assert dataset.source.x.tolist() == FEATURES.tolist() if features else dataset.random_attributes
    np.savez(tmp_path / "g.npz", **parts(prefix, np.eye(6, k=2)), **features)
    assert load(tmp_path, LINK, file="g.npz", undirected=False).graph.edges == 4


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'<?xml version="1.0"?><graphml/>', "it is text, such as GraphML.*`load`"),
        (b"source,target\n0,1\n", "it is text, and no file.*as `edges`"),
        ("cité,citant\n0,1\n".encode("utf-16"), "it is text"),
        (b"PAR1\x15\x04", "a Parquet or a packed file"),
        (b"\x93NUMPY\x01\x00", "in another format"),
    ],
)
def test_another_format_is_not_called_a_pickle(content, words, tmp_path):
    (tmp_path / "graph").write_bytes(content)
    with pytest.raises(AuditError, match=words):
        load(tmp_path, LINK, file="graph")


@pytest.mark.parametrize("index", ["id", ["id", "split"], ["id", "size"]])
def test_parquet_whose_index_is_a_column_too(index, tmp_path):
    nodes = pd.DataFrame({"id": ["b", "a"], "size": [0.5, 2], "label": [0, 1], "split": "train"})
    nodes.set_index(index, drop=False).to_parquet(tmp_path / "indexed")
    nodes.to_parquet(tmp_path / "plain")
    (tmp_path / "edges").write_text("source,target\na,b\n")
    assert len({load(tmp_path, nodes=name, edges="edges").digest for name in ("indexed", "plain")}) == 1


def snap(raw):
    (raw / "wiki-Vote.txt").write_text("#\n" * 4 + "3\t5\n3\t9\n5\t9\n")


def city(raw):
    (unpacked := raw / "paris").mkdir()
    files = {"node_features_augmented": "x", "edge_indices": "edge_index", "10-chunk_16-hop_node_labels": "y"}
    files |= {"train_mask": "train_mask", "valid_mask": "val_mask", "test_mask": "test_mask"}
    for name, key in files.items():
        torch.save(SMALL[key], unpacked / f"{name}.pt")
    with tarfile.open(raw / "paris.tar.gz", "w:gz") as archive:
        archive.add(unpacked, "paris")
    (unpacked / "train_mask.pt").write_text("edited since it was unpacked")


def dgraph(raw):
    splits = {"train_mask": [0, 1], "valid_mask": [2], "test_mask": [3]}
    edges = {"edge_index": [[0, 1], [2, 3], [4, 5]], "edge_type": [1, 2, 1], "edge_timestamp": [7, 8, 9]}
    with zipfile.ZipFile(raw / "DGraphFin.zip", "w") as archive, archive.open("dgraphfin.npz", "w") as file:
        np.savez(file, x=FEATURES, y=[0, 1, 0, 1, 2, 3], **edges, **splits)


@pytest.mark.parametrize(
    ("name", "task", "folder", "make"),
    [
        ("SNAP/wiki-vote", LINK, "wiki-vote/raw", snap),
        ("CityNetwork/Paris", NODE, "paris/raw", city),
        ("DGraphFin", NODE, "raw", dgraph),
    ],
)
def test_a_set_with_habits_of_its_own_is_read_and_its_folder_is_left_alone(
    name, task, folder, make, tmp_path
):
    def files():
        return {path: path.is_file() and file_digest(path) for path in tmp_path.rglob("*")}

    with pytest.raises(AuditError, match="are not here"):
        load(tmp_path, task, dataset=name, root=".")
    (tmp_path / folder).mkdir(parents=True)
    make(tmp_path / folder)
    before = files()
    assert load(tmp_path, task, dataset=name, root=".").graph.edges == 3
    assert files() == before


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_large_adjacency_is_hashed_by_its_entries():
    def adjacency(ends):
        return torch.sparse_coo_tensor(ends, [1.0], (170_000, 170_000)).to_sparse_csr()

    assert digest(adjacency([[0], [1]])) == digest(adjacency([[0], [1]])) != digest(adjacency([[1], [0]]))
