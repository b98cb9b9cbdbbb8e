"""No column of a table is dropped, guessed or misread without a word."""

import bz2
import gzip
import lzma
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.evidence import provenance
from gnnguard_audit.report.writing import ownership_page
from gnnguard_audit.settings.sources import Columns
from gnnguard_audit.settings.spec import Settings
from tests import made_up
from tests.support import GRAPH, LINK, MATCH, NODE
from tests.test_data_files import EDGES, NODES, SMALL, from_frames, from_text, load
from tests.test_report import words

SIZES, LABELS, LETTERS = [0.5, 1.5, 2.5, 3.5], [0, 1, 0, 1], list("abcd")
PATH = [[0, 1], [1, 2]]  # the first row links to the second, and that to the third


def nodes_with(tmp_path, first, ends=LETTERS, kind="csv", index=False, keys=None, **more):
    """Four nodes, whose first three `ends` form `PATH`."""
    nodes = pd.DataFrame({**first, "size": SIZES, "label": LABELS, "split": "train", **more}).dropna(axis=1)
    getattr(nodes, f"to_{kind}")(tmp_path / f"nodes.{kind}", **{"index": index} if kind == "csv" else {})
    pd.DataFrame({"source": ends[:2], "target": ends[1:3]}).to_csv(tmp_path / "edges.csv", index=index)
    return load(tmp_path, nodes=f"nodes.{kind}", edges="edges.csv", **keys or {})


@pytest.mark.parametrize("name", ["paper_id", "userID", "idx", "Node Index", "vertex", "index", "level_0"])
@pytest.mark.parametrize("ids", [[2, 0, 3, 1], [1, 2, 3, 4]])
def test_edges_are_joined_by_a_column_that_is_named_like_an_id(name, ids, tmp_path):
    dataset = nodes_with(tmp_path, {name: ids}, ids)
    assert (dataset.source.edge_index.tolist(), dataset.source.x[:, 0].tolist()) == (PATH, SIZES)
    assert dataset.tables["nodes"]["used"]["id"] == [name]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_the_index_that_pandas_saves_does_not_replace_an_id(kind, tmp_path):
    ids = [2, 0, 3, 1]
    data = nodes_with(tmp_path, {"paper_id": ids, "name": LETTERS}, ids, kind, index=True).source
    assert (data.edge_index.tolist(), data.num_features, data.edge_attr) == (PATH, 1, None)


@pytest.mark.parametrize(
    ("first", "ends", "cause", "remedy"),
    [
        ({"paper": [2, 0, 3, 1]}, [2, 0, 3], "`paper` holds all the ends", "paper"),
        ({"doi": LETTERS}, LETTERS, "`doi` holds all the ends", "doi"),
        ({"id": [0, 1, 2, 3], "old_id": [2, 0, 3, 1]}, [2, 0, 3], "`id` or `old_id`", "old_id"),
        ({"user_id": [1, 2, 3, 4], "n": [0, 1, 2, 3]}, [0, 1, 2], "`n` holds all the ends", "n"),
    ],
)
def test_a_doubtful_id_is_asked_for(first, ends, cause, remedy, tmp_path):
    with pytest.raises(AuditError, match=f"{cause}.*id = "):
        nodes_with(tmp_path, first, ends)
    data = nodes_with(tmp_path, first, ends, keys={"columns": Columns(id=remedy)}).source
    assert (data.edge_index.tolist(), data.num_features) == (PATH, 1)


@pytest.mark.parametrize(
    ("ids", "cause"), [([1, 2, 3, 4], "'0' is no node.*`user_id`"), ([2, 0, 1, 1], "row 5: .*duplicate")]
)
def test_a_faulty_id_is_not_replaced_by_row_numbers(ids, cause, tmp_path):
    with pytest.raises(AuditError, match=cause):
        nodes_with(tmp_path, {"user_id": ids}, [0, 1, 2])


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("index", [0, 1, 2, 3], "row numbers"),
        ("level_0", [0, 2, 0, 2], "row numbers"),
        ("Unnamed: 0", [5, 6, 8, 9], "row numbers"),
        ("Unnamed: 0.1", [0, 1, 2, 3], "row numbers"),
        ("customer_id", [71, 12, 33, 94], "ids"),
        ("company", ["Acme", "3M", "Initech", "Globex"], "names or text"),
        ("film", ["Up", "1917", "No Way", "Heat"], "names or text"),
        ("title", ["1917", "300", "Up", "2012"], "names or text"),
        ("notes", [""] * 4, "empty"),
        ("is_train", [1, 1, 1, 1], "a second split"),
    ],
)
def test_a_column_that_is_no_feature_is_left_out_and_listed(name, cells, reason, tmp_path):
    dataset = nodes_with(tmp_path, {"id": LETTERS, name: cells})
    assert (dataset.graph.width, dataset.tables["nodes"]["left_out"]) == (1, {name: reason})


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        *(("smoker", text.split()) for text in ("Y N n Y", "T F F T", "yes No no YES", "True false no 1")),
        *((name, [1, 0, 0, 1]) for name in ("level_0", "venue_id", "h_index")),
    ],
)
def test_truth_values_are_features(name, cells, tmp_path):
    assert nodes_with(tmp_path, {"id": LETTERS, name: cells}).source.x[:, 0].tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize(
    "cells",
    [
        *(
            [form.format(number) for number in (1, 2, 3, 4)]
            for form in (
                *("USD {}0", "${}", "{} €", "R$ {}", "{}%", "{} 000", "{},000", "{} kg", "2020-01-0{}"),
                *("np.float64(0.{})", "tensor({})", "tensor([{}., 1.])", "[0.{}, 0.2]", "Decimal('{}')"),
            )
        ),
        ["below limit", "below limit", "below limit", "0.5"],
        ["M", "F", "F", "M"],
        ["low", "high", "low", "high"],
        ["0.5", "T", "2", "3"],
    ],
    ids=lambda cells: cells[1],
)
def test_a_feature_that_is_no_plain_number_is_refused_until_it_is_left_out(cells, tmp_path):
    first = {"id": LETTERS, "amount": cells}
    with pytest.raises(AuditError, match="`amount`"):
        nodes_with(tmp_path, first)
    dataset = nodes_with(tmp_path, first, keys={"columns": Columns(features=("size",))})
    assert dataset.tables["nodes"]["left_out"] == {"amount": "not listed in features"}


@pytest.mark.parametrize(
    ("name", "cells"),
    [("target", [1, 1, 0, 0]), ("Class", LETTERS), ("y", [20, 40, 10, 5]), ("label_id", [1, 0, 1, 0])],
)
def test_two_columns_that_may_be_the_label_are_asked_about(name, cells, tmp_path):
    first = {"id": LETTERS, name: cells}
    with pytest.raises(AuditError, match=f"the label may be .*`{name}`.*label = "):
        nodes_with(tmp_path, first)
    assert nodes_with(tmp_path, first, keys={"columns": Columns(label="label")}).source.y.tolist() == LABELS


@pytest.mark.parametrize(
    "columns",
    [{"x": SIZES, "y": [0, 1, 2, 2], "fraud": [0, 1, 0, 1]}, {"category": LABELS, "is_fraud": [0, 1, 1, 1]}],
)
def test_a_column_that_is_only_named_like_a_label_is_asked_about(columns, tmp_path):
    with pytest.raises(AuditError, match=r"the label may be .*fraud`"):
        nodes_with(tmp_path, {"id": LETTERS, **columns}, label=None)


def test_a_coordinate_is_no_label_and_neither_is_a_name(tmp_path):
    data = nodes_with(tmp_path, {"id": LETTERS, "y": SIZES}, label=None, target=LABELS).source
    assert (data.y.tolist(), data.num_features) == (LABELS, 2)
    nodes = "Id,Label,group\n" + "".join(f"{i},Person {i},{i % 2}\n" for i in range(12))
    with pytest.raises(AuditError, match="`Label` differs in every row"):
        from_text(tmp_path, nodes, "source,target\n0,1\n", split=0)


@pytest.mark.parametrize("word", ["unknown", "Unlabeled", "n/a", "?", "none"])
@pytest.mark.parametrize("classes", [["1", "2"], ["cat", "dog"]])
def test_a_word_for_no_label_is_no_class_unless_it_is_listed(word, classes, tmp_path):
    first, labels = {"id": LETTERS}, [*classes, word, classes[0]]
    held_out = nodes_with(tmp_path, first, label=labels, split=["train", "train", "test", "test"])
    assert held_out.source.y.tolist() == [0, 1, -1, 0]
    with pytest.raises(AuditError, match=r"row 4: .*`classes`"):
        nodes_with(tmp_path, first, label=labels)
    listed = nodes_with(tmp_path, first, label=labels, keys={"classes": (*classes, word)})
    assert listed.source.y.tolist() == [0, 1, 2, 0]


def test_labels_without_a_split_and_in_an_archive(tmp_path):
    def drawn(*labels):
        return nodes_with(tmp_path, {"id": LETTERS}, label=labels, split=None, keys={"split": 0}).source.y

    assert drawn("1", "2", "unknown", "1").tolist() == [0, 1, -1, 0]
    for labels in (("1", "2", "pending", "1"), ("mild", "severe", "none", "mild")):
        with pytest.raises(AuditError, match=r"row 4: .*may be a class"):
            drawn(*labels)
    np.savez(tmp_path / "g.npz", edge_index=np.array(PATH), y=np.array(["b", "a", "Unknown", "b"]))
    assert load(tmp_path, file="g.npz", split=0).source.y.tolist() == [1, 0, -1, 1]


@pytest.mark.parametrize(
    "edges",
    [
        "1\t2\n2\t3\n",
        "1 2 \n2  3\n",
        "sep=;\r\n1;2\r\n2;3\r\n",
        "#Directed graph\n1 2\n2 3\n",
        "# Links from one page to another\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n",
        "# taken from\n" * 60 + "1 2\n2 3\n",
        '% sym unweighted\n% 2 3 3\n1 2\n% half way, "or so"\n2 3\n#end\n',
        "%%MatrixMarket matrix coordinate pattern general\n3 3 2\n1 2\n2 3\n",
        "# target,source\n2,1\n3,2\n",
        "# from, to\nsource,target\n1,2\n# 3,1\n2,3\n",
        ",source,target\n0,1,2\n1,2,3\n",
    ],
)
def test_edge_lists_with_comments_or_no_header(edges, tmp_path):
    data = from_text(tmp_path, "id\n1\n2\n3\n", edges, LINK).source
    assert (data.edge_index.tolist(), data.edge_attr) == (PATH, None)


@pytest.mark.parametrize("ids", [("#a", "b", "#c"), ("a", "b", "to")])
def test_ids_that_look_like_a_comment_or_a_header_are_data(ids, tmp_path):
    nodes, edges = "id\n" + "\n".join(ids), "{0},{1}\n{1},{2}\n".format(*ids)
    assert from_text(tmp_path, nodes, edges, LINK).source.edge_index.tolist() == PATH


@pytest.mark.parametrize(
    ("edges", "cause"),
    [
        ("citing,cited\n0,1\n", "no `source` column; it has citing, cited"),
        (",0,1\n0,1,2\n", "no `source` column"),
        ("0,1\n1,2\n2,1\n", "row 1: .*pandas"),
        ("#N/A,1\n1,2\n", "row 1: its source '#N/A' is no node"),
        ("# nothing\n", "only comments"),
        ("source,target,is_edge,split\n0,1,1,train\n1,2,0,test\n", "`is_edge` may be one.*label = "),
        ("source,target,label,y\n0,1,1,0\n", "`label` or `y`"),
        ("source,target,fold\n0,1,train\n1,2,test\n", "`fold` may be one.*split = "),
    ],
)
def test_what_a_table_of_pairs_leaves_open_is_asked(edges, cause, tmp_path):
    (tmp_path / "pairs.csv").write_text(edges)
    for keys in ({"edges": edges}, {"edges": "source,target\n0,1\n", "pairs": "pairs.csv"}):
        if "pandas" not in cause or "pairs" not in keys:
            with pytest.raises(AuditError, match=cause):
                from_text(tmp_path, "id\n0\n1\n2\n", task=LINK, **keys)


def test_tables_with_no_header_are_read_by_column_numbers(tmp_path):
    nodes, edges = (text.partition("\n")[2] for text in (NODES, EDGES))
    with pytest.raises(AuditError, match="column 1 holds all the ends"):
        from_text(tmp_path, nodes, edges)
    columns = Columns(id=1, label=4, split=5, weight=3, edge_features=(4,))
    assert digest(from_text(tmp_path, nodes, edges, columns=columns).source) == digest(SMALL)
    with pytest.raises(AuditError, match="no `split` column"):
        from_text(tmp_path, columns=Columns(split="fold"), split=0)


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_compressed_tables(suffix, tmp_path, monkeypatch):
    for name, text in (("nodes", NODES), ("edges", EDGES + "\n" * 9000)):
        path = tmp_path / f"{name}.csv.{suffix}"
        if suffix == "zip":
            with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr(f"{name}.csv", text)
                archive.writestr(f"__MACOSX/._{name}.csv", "")
        else:
            path.write_bytes({"gz": gzip, "bz2": bz2, "xz": lzma}[suffix].compress(text.encode()))
    files = {name: f"{name}.csv.{suffix}" for name in ("nodes", "edges")}
    assert digest(load(tmp_path, **files).source) == digest(SMALL)
    monkeypatch.setattr("gnnguard_audit.data.tables.files.MAX_DATA_BYTES", 1000)
    with pytest.raises(AuditError, match=r"edges.*limit"):
        load(tmp_path, **files)


def test_tables_of_graphs_follow_the_same_rules(tmp_path):
    nodes = pd.DataFrame({"graph": [7, 7, 8, 8], "atom_id": [1, 0, 0, 1], "size": SIZES})
    edges = pd.DataFrame({"graph": [7, 8], "source": 1, "target": 0})
    graphs = pd.DataFrame({"graph": [7, 8], "label": [0, 1], "split": "train", "smiles": ["C", "N"]})
    dataset = from_frames(tmp_path, GRAPH, nodes=nodes, edges=edges, graphs=graphs)
    assert (dataset.graph.edge_index.tolist(), dataset.graph.width) == ([[0, 3], [1, 2]], 1)
    assert list(dataset.tables["graphs"]["left_out"]) == ["column 1", "smiles"]
    pairs = pd.DataFrame({"graph_1": [7], "graph_2": 8, "score": 0.5, "similarity": 0.25, "split": "train"})
    for task, frames, cause in (
        (GRAPH, {"graphs": graphs.assign(target=[1, 0])}, "`label` or `target`"),
        (GRAPH, {"graphs": graphs, "nodes": nodes.rename(columns={"size": "label"})}, "unless `label`"),
        (MATCH, {"pairs": pairs}, "`score` or `similarity`"),
    ):
        with pytest.raises(AuditError, match=cause):
            from_frames(tmp_path, task, **{"nodes": nodes, "edges": edges, **frames})


def test_the_report_lists_the_columns_used_and_left_out(tmp_path):
    dataset = nodes_with(tmp_path, {"id": LETTERS, "<b>title": LETTERS[::-1]})
    target = SimpleNamespace(
        existing=None, recipe=None, seed=None, selected_from=1, from_scratch=False, output=None
    )
    settings = provenance.settings(
        SimpleNamespace(dataset=dataset, target=target), Settings(task=NODE, seed=1)
    )
    used = {"id": ["id"], "features": ["size"], "split": ["split"], "label": ["label"]}
    assert settings["tables"]["nodes"]["used"] == used
    page = words(ownership_page(replace(made_up.report(made_up.finding()), settings=settings)))
    assert "features size" in page
    assert "left out <b>title (names or text)" in page
