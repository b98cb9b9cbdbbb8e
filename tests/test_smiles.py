"""A table of molecules."""

import importlib.util
import sys

import pytest
import torch
from torch_geometric.utils import from_smiles

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.settings.sources import Columns, DataSource
from gnnguard_audit.settings.validation import validated
from tests.support import GRAPH, NODE, shared
from tests.test_data_files import SAVED_AS, load

needs_rdkit = pytest.mark.skipif(not importlib.util.find_spec("rdkit"), reason="needs RDKit")
REGRESSION, NAN = "graph-regression", float("nan")
TABLE = """id,smiles,toxic,sweet,split
m1,CCO,1,0,train
m2,c1ccccc1,0,,train
m3,C#N,1,1,val
m4,[Na+],,0,test
m5,no molecule,,,
"""


def molecules(folder, text=TABLE, task=GRAPH, label=None, **keys):
    (folder / "m.csv").write_text(text)
    return load(folder, task, graphs="m.csv", **{"columns": Columns(label=label), **keys})


@needs_rdkit
@pytest.mark.parametrize("saved", SAVED_AS)
def test_the_graphs_are_those_of_pygs_reader(saved, tmp_path):
    def graph(smiles, *y):
        return from_smiles(smiles).update({"y": torch.tensor([y]).float()})

    expected = {
        "train": [graph("CCO", 1, 0), graph("c1ccccc1", 0, NAN)],
        "val": [graph("C#N", 1, 1)],
        "test": [graph("[Na+]", NAN, 0)],
    }
    dataset = molecules(tmp_path, SAVED_AS[saved](TABLE))
    assert digest(dataset.source) == digest(expected)
    assert dataset.tables["graphs"]["used"]["label"] == ["toxic", "sweet"]


@needs_rdkit
def test_labels_can_be_chosen_and_hydrogens_kept(tmp_path):
    one = molecules(tmp_path, label="toxic", options={"with_hydrogen": True})
    assert (one.train.y.tolist(), one.test, one.source["train"][0].num_nodes) == ([1, 0], None, 9)
    table = {"graphs": "m.csv", "columns": {"label": ["sweet", "toxic"]}}
    columns = validated(DataSource, table, "the spec").columns
    assert molecules(tmp_path, task=REGRESSION, columns=columns).source["train"][0].y.tolist() == [[0, 1]]


@needs_rdkit
def test_without_a_split_the_rows_that_have_a_label_are_dealt_out(tmp_path):
    rows = "".join(f"{'C' * size}\t{size / 2 if size % 6 else ''}\n" for size in range(1, 13))
    dataset = molecules(tmp_path, rows, REGRESSION, columns=Columns(smiles=1, label=2), split=0)
    assert [len(part) for part in dataset.source.values()] == [6, 2, 2]
    assert all(graph.y.tolist() == [[graph.num_nodes / 2]] for graph in dataset.source["train"])


@needs_rdkit
@pytest.mark.parametrize(
    ("text", "keys", "words"),
    [
        (TABLE.replace("CCO", "C(C").replace("C#N", "Qq"), {}, "row 2: 'C.C' is no valid SMILES.*rows: 4"),
        (TABLE.replace("CCO", ""), {}, "row 2: its `smiles` is empty"),
        (TABLE.replace("smiles", "structure"), {}, "no `smiles` column"),
        (TABLE, {"label": "sweet"}, "row 3: it is in the training split, and has no label"),
        (TABLE, {"label": "sweet", "task": REGRESSION}, "row 3: it is in the training split"),
        (TABLE, {"task": REGRESSION}, "the label may be `toxic` or `sweet`"),
        (TABLE.replace(",1,1", ",1,2"), {"label": ("toxic", "sweet")}, "row 4: '2' in `sweet` is neither"),
        (TABLE.replace("split", "fold"), {}, "`fold` may be one"),
        (TABLE, {"task": NODE}, "Check `task`"),
        (TABLE, {"options": {"hydrogen": True}}, "takes with_hydrogen and kekulize"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_fault_is_named(text, keys, words, tmp_path):
    with pytest.raises(AuditError, match=words):
        molecules(tmp_path, text, **keys)


def test_rdkit_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rdkit", None)
    with pytest.raises(AuditError, match=r"not installed.*pip install rdkit"):
        molecules(tmp_path)


@needs_rdkit
def test_a_public_table_gives_what_pygs_data_set_gives():
    root = shared("MoleculeNet/freesolv")
    table = load(root, REGRESSION, graphs="raw/SAMPL.csv", columns=Columns(label="expt"), split=0)
    named = load(root, REGRESSION, dataset="MoleculeNet/FreeSolv", root=".")
    assert digest(table.graph.tensors()) == digest(named.graph.tensors())
