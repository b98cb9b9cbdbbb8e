"""Data as owners export it gives the same data set, or a message that names the file and the row."""

import dataclasses
import os
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data, HeteroData, InMemoryDataset

from gnnguard_audit.case.case import Case
from gnnguard_audit.case.loading import suspect_from_memory, target_from_memory
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.files import MAX_DATA_BYTES
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.data import generated
from gnnguard_audit.data.loading import load_dataset
from gnnguard_audit.ownership.suspects import OwnershipAudit
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.ownership import OwnershipSettings
from gnnguard_audit.settings.recipe import Training
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.sources import Columns, DataSource
from gnnguard_audit.tasks import get_task
from tests.exports import GCN
from tests.model_files import Payload
from tests.support import GRAPH, LINK, MATCH, NODE, cora, dataset_for, shared

# An unlabelled node, an isolated one, a class of one, and directed and repeated edges with attributes.
NODES = """id,size,age,label,split
007,0.5,1,Theory,train
7,1.25,0,Robots,train
NA,-2,3,,
"d, e",4,1200,Theory,test
lone,0.125,2,Vision,val
"""
EDGES = """source,target,weight,year
007,7,0.5,3
007,7,1,4
NA,"d, e",2,5
"""
SMALL = Data(
    x=torch.tensor([[0.5, 1], [1.25, 0], [-2, 3], [4, 1200], [0.125, 2]]),
    edge_index=torch.tensor([[0, 0, 2], [1, 1, 3]]),
    edge_weight=torch.tensor([0.5, 1, 2]),
    edge_attr=torch.tensor([[3.0], [4], [5]]),
    y=torch.tensor([1, 0, -1, 1, 2]),
    train_mask=torch.tensor([1, 1, 0, 0, 0]).bool(),
    val_mask=torch.tensor([0, 0, 0, 0, 1]).bool(),
    test_mask=torch.tensor([0, 0, 0, 1, 0]).bool(),
)


def load(folder, task=NODE, **keys):
    return load_dataset(task, DataSource(**keys), folder)


def from_text(folder, nodes=NODES, edges=EDGES, task=NODE, **keys):
    for name, text in (("nodes", nodes), ("edges", edges)):
        (folder / f"{name}.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load(folder, task, nodes="nodes.csv", edges="edges.csv", **keys)


def from_frames(folder, task, kind="csv", **frames):
    for name, frame in frames.items():
        getattr(frame, f"to_{kind}")(folder / f"{name}.{kind}")
    return load(folder, task, **{name: f"{name}.{kind}" for name in frames})


def separated(text, mark):
    return text.replace(",", mark).replace(f"d{mark} e", "d, e")


SAVED_AS = {
    "clean": lambda text: text,
    "on Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "tabs": lambda text: separated(text, "\t"),
    "semicolons and decimal commas": lambda text: "sep=;\n" + separated(text, ";").replace(".", ","),
    "under a title": lambda text: "Citations, by source\n,,,\n\n" + text,
    "empty rows and columns": lambda text: text.replace("\n", ",,\n,,,\n\n") + "  \n",
    "a column of remarks": lambda text: text.replace("\n", ",seen in 2020\n"),
    "capitals": lambda text: (
        text.replace("train", "Train").replace("id,", "ID,").replace("source", "Source ")
    ),
    "spaces": lambda text: text.replace(",", ", ").replace("d,  e", "d, e").replace("\n", " \n"),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_tables_read_the_same_however_they_were_saved(name, tmp_path):
    assert digest(from_text(tmp_path, SAVED_AS[name](NODES), SAVED_AS[name](EDGES)).source) == digest(SMALL)


@pytest.mark.parametrize(
    ("nodes", "edges", "words"),
    [
        (NODES, EDGES + "\n7,ghost,1,1\n", "edges.csv, row 6: its target 'ghost' is no node of nodes.csv"),
        ("Papers\n\n" + NODES + "7,1,1,,\n", EDGES, "nodes.csv, row 9: the id '7' is a duplicate of row 5"),
        (NODES.replace("1.25", ""), EDGES, "nodes.csv, row 3: the value of `size` is missing"),
        (NODES.replace("1.25", "#N/A"), EDGES, "nodes.csv, row 3: the value of `size` is missing"),
        (NODES.replace("1.25", "big"), EDGES, "row 3: 'big' in `size` is not a number"),
        (NODES.replace("1200", '"1,200"'), EDGES, "row 5: .*decimals or thousands"),
        (NODES.replace('"d, e"', "d, e"), EDGES, "row 5: it has more cells than the header"),
        (NODES.replace("Robots", ""), EDGES, "row 3: it is in the training split, and has no label"),
        (NODES.replace("Robots", "theory"), EDGES, "row 3: .*another letter case"),
        (NODES.replace("Robots", "Theory."), EDGES, "row 3: .*or spelling"),
        (NODES + "Total,1,1,,\n", EDGES, "row 7: it looks like a row of totals"),
        (NODES.replace(",val", ",tset"), EDGES, "row 6: 'tset' is no split"),
        (NODES.replace("lone", ""), EDGES, "row 6: its `id` is empty"),
        (NODES, "source,target,Type\n007,7,Undirected\n", "Set `undirected`"),
        (NODES, "source,target,relation\n007,7,cites\n7,NA,wrote\n", "edges.csv: .*heterogeneous"),
        (NODES, "007,7,2\n", "edges.csv: it has no header to say what column 3 is.*weight = 3"),
        (NODES, "source,cited\n007,7\n", r'no `target` column.*columns = \{ target = "..." \}'),
        (NODES.encode("utf-16"), EDGES, "nodes.csv: .*CSV UTF-8"),
        ("id,label\n007,a\n7,b\n", "source,target\n", "which items were trained on"),
        ("id,label,split\n007,0,train\n7,0.37,test\n", "source,target\n", "row 3: .*regression"),
        ("id,node_type,age,year,label\n1,author,3,,a\n2,paper,,9,b\n", EDGES, "heterogeneous"),
    ],
    ids=lambda value: "" if "\n" in str(value) or isinstance(value, bytes) else value,
)
def test_a_fault_in_a_table_is_named(nodes, edges, words, tmp_path):
    with pytest.raises(AuditError, match=words):
        from_text(tmp_path, nodes, edges)


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        ("1 2 10 NA", None, [0, 1, 2, -1]),
        ("0 2.0 -1 2", None, [0, 2, -1, 2]),
        ("-1 1 1 -1", None, [0, 1, 1, 0]),
        ("NA EU NA ?", ("EU", "NA"), [1, 0, 1, -1]),
        ("b a B ?", ("b", "a"), [0, 1, 0, -1]),
    ],
)
def test_labels_become_class_numbers(labels, classes, expected, tmp_path):
    rows = "".join(f"{label},{'train' * (i < 2)}\n" for i, label in enumerate(labels.split()))
    dataset = from_text(tmp_path, "class,split\n" + rows, "src dst\n0 3\n", classes=classes)
    assert dataset.source.y.tolist() == expected
    assert dataset.random_attributes


def test_columns_can_be_named_and_edges_made_undirected(tmp_path):
    columns = Columns(id="paper", source="citing", features=("age",), edge_features=())
    nodes, edges = NODES.replace("id,", "paper,"), EDGES.replace("source", "citing")
    data = from_text(tmp_path, nodes, edges, columns=columns, undirected=True).source
    assert data.x.equal(SMALL.x[:, 1:])
    assert data.edge_index.tolist() == [[0, 1, 2, 3], [1, 0, 3, 2]]
    assert (data.edge_weight.tolist(), data.edge_attr) == ([0.75, 0.75, 2, 2], None)


def frames(graph, prefix="n"):
    nodes = (
        pd.DataFrame(graph.x.numpy()).add_prefix("f").assign(id=[f"{prefix}{i}" for i in range(len(graph.x))])
    )
    edges = pd.DataFrame(nodes.id.to_numpy()[graph.edge_index.T.numpy()], columns=["source", "target"])
    return nodes, edges


def test_csv_parquet_and_pyg_give_the_same_findings(tmp_path):
    data = generated.node_graph(120, features=30)
    nodes, edges = frames(data)
    nodes["label"] = [f"class {y}" for y in data.y.tolist()]
    nodes["split"] = np.select([data.train_mask, data.val_mask], ["train", "val"], "test")
    torch.save(data, tmp_path / "graph.pt")
    np.savez(tmp_path / "graph.npz", **{key: value.numpy() for key, value in data})
    packed = nodes[["id", "label", "split"]].assign(words=list(data.x.numpy())).set_index("id")
    datasets = [
        load(tmp_path, file="graph.pt"),
        from_frames(tmp_path, NODE, "csv", nodes=nodes, edges=edges),
        from_frames(tmp_path, NODE, "parquet", nodes=nodes, edges=edges),
        from_frames(tmp_path, NODE, "parquet", nodes=packed, edges=edges),
        load(tmp_path, file="graph.npz"),
    ]
    assert {dataset.digest for dataset in datasets} == {get_task(NODE).prepare(data).digest}

    def finding(dataset, cache):
        runtime, training = Runtime(cache=tmp_path / cache, workers=1), Training(epochs=10)
        with Pool(dataset, runtime) as pool:
            (weights,) = pool.results([Recipe(GCN, training).job(918273645)])
            target = target_from_memory(weights, dataset, runtime, build=GCN, train=training)
            settings = OwnershipSettings(alpha=0.2, pirates=8, independents=8, steps=1)
            with suspect_from_memory("copy", target.model.module, dataset, tmp_path, runtime) as suspect:
                return dataclasses.asdict(
                    OwnershipAudit(Case(dataset, target, pool), settings).judge(suspect)
                )

    first, *others = (finding(dataset, f"cache{index}") for index, dataset in enumerate(datasets[:3]))
    assert first["verdict"] == "derived"
    assert others == [first, first]


def same(first, second):
    parts = [[d.graph.tensors(), d.train, d.val, d.test] for d in (first, second)]
    return digest(parts[0]) == digest(parts[1])


@pytest.mark.parametrize("own_ids", [True, False])
def test_graph_classification_from_tables(own_ids, tmp_path):
    source = dataset_for(GRAPH).source
    graphs = [(split, graph) for split, part in source.items() for graph in part]
    tables = [frames(graph, "n" if own_ids else f"g{i}n") for i, (_, graph) in enumerate(graphs)]
    nodes, edges = (pd.concat([t[k].assign(graph=i) for i, t in enumerate(tables)]) for k in (0, 1))
    rows = pd.DataFrame(
        [(i, int(g.y), s) for i, (s, g) in enumerate(graphs)], columns=["id", "label", "split"]
    )
    edges = edges if own_ids else edges.drop(columns="graph")
    assert same(from_frames(tmp_path, GRAPH, nodes=nodes, edges=edges, graphs=rows), dataset_for(GRAPH))


def test_graph_matching_from_tables(tmp_path):
    source = dataset_for(MATCH).source
    graphs = {digest(graph): graph for part in source.values() for triple in part for graph in triple[:2]}
    tables = {name: frames(graph) for name, graph in graphs.items()}
    nodes, edges = (pd.concat([t[k].assign(graph=name) for name, t in tables.items()]) for k in (0, 1))
    rows = [(digest(a), digest(b), score, split) for split, part in source.items() for a, b, score in part]
    pairs = pd.DataFrame(rows, columns=["graph_1", "graph_2", "score", "split"])
    assert same(
        from_frames(tmp_path, MATCH, "parquet", nodes=nodes, edges=edges, pairs=pairs), dataset_for(MATCH)
    )


def test_link_prediction_from_tables(tmp_path):
    source = dataset_for(LINK).source
    nodes, edges = frames(source["train"])
    pairs = pd.concat(
        frames(Data(part.x, part.edge_label_index))[1].assign(label=part.edge_label.numpy(), split=split)
        for split, part in source.items()
    )
    assert same(from_frames(tmp_path, LINK, nodes=nodes, edges=edges, pairs=pairs), dataset_for(LINK))
    # Held-out edges in the edge table itself must not carry messages.
    inline = from_frames(tmp_path, LINK, nodes=nodes, edges=pairs)
    assert inline.graph.edge_index.equal(source["train"].edge_label_index)
    assert inline.test.y.equal(dataset_for(LINK).test.y)


def test_saved_graphs_in_each_form(tmp_path):
    source = dataset_for(GRAPH).source
    torch.save(source, tmp_path / "splits.pt")
    assert load(tmp_path, GRAPH, file="splits.pt").digest == dataset_for(GRAPH).digest
    torch.save(source["train"], tmp_path / "list.pt")
    InMemoryDataset.save(source["train"], str(tmp_path / "processed.pt"))
    listed, processed, other = (
        load(tmp_path, GRAPH, file=name, split=split)
        for name, split in (("list.pt", 3), ("processed.pt", 3), ("list.pt", 4))
    )
    assert same(listed, processed)
    assert not same(listed, other)
    assert [len(part) for part in (listed.train, listed.val, listed.test)] == [50, 17, 17]


def changed(**values):
    return Data(**{**SMALL.to_dict(), **values})


@pytest.mark.parametrize(
    ("saved", "task", "words"),
    [
        (HeteroData(paper={"x": SMALL.x}), NODE, "no edge type has an `edge_index`"),
        (changed(y=torch.rand(5)), NODE, "choose a regression `task`"),
        (changed(train_mask=torch.ones(5, 10).bool()), NODE, "10 stored splits.*from 0 to 9"),
        (SMALL, GRAPH, "one graph, and graph-classification needs many"),
        ([changed(y=torch.ones(1))] * 4, NODE, "4 graphs, and node-classification needs one"),
        (Data(edge_index=SMALL.edge_index, num_nodes=10**9), NODE, "the limit is 5,000,000"),
        (torch.ones(3), NODE, "expected a torch_geometric `Data`"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(saved, task, words, tmp_path):
    torch.save(saved, tmp_path / "data.pt")
    with pytest.raises(AuditError, match=f"data.pt.*{words}"):
        load(tmp_path, task, file="data.pt", split=0 if task == GRAPH else None)


def test_data_files_run_no_code_and_have_a_size_limit(tmp_path):
    marker = tmp_path / "ran"
    torch.save(changed(note=Payload(marker)), tmp_path / "data.pt")
    np.savez(tmp_path / "data.npz", edge_index=np.array([Payload(marker)]))
    for name in ("data.pt", "data.npz"):
        with pytest.raises(AuditError, match="pickle"):
            load(tmp_path, file=name)
        os.truncate(tmp_path / name, MAX_DATA_BYTES + 1)
        with pytest.raises(AuditError, match="the limit is"):
            load(tmp_path, file=name)
    assert not marker.exists()


def test_a_named_set_is_read_and_its_folder_is_left_alone(tmp_path):
    shutil.copytree(shared("Planetoid/Cora"), tmp_path / "Planetoid/Cora", copy_function=shutil.copyfile)
    before = sorted(tmp_path.rglob("*"))
    assert digest(load(tmp_path, dataset="Planetoid/Cora", root=".").source) == digest(cora())
    with pytest.raises(AuditError, match=r"raw files of Planetoid/PubMed are not here.*Planetoid\("):
        load(tmp_path, dataset="Planetoid/PubMed", root="Planetoid")
    with pytest.raises(AuditError, match="no in-memory data set `Cora`"):
        load(tmp_path, dataset="Cora", root=".")
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("dataset", "root"),
    [("webkb/TEXAS", "."), ("WebKB/Texas", "WebKB/texas"), ("WebKB/Texas", "WebKB/texas/raw")],
)
def test_a_named_set_is_found_from_any_folder_of_its_path(dataset, root):
    assert load(shared("WebKB").parent, dataset=dataset, root=root, split=0).graph.nodes == 183


@pytest.mark.parametrize(
    ("task", "keys", "sizes"),
    [
        (NODE, {"dataset": "WebKB/Texas", "root": "WebKB", "split": 3}, (183, 325, 1703, 87)),
        (NODE, {"file": "WikipediaFiltered/chameleon_filtered.npz", "split": 0}, (890, 17708, 2325, 409)),
        (NODE, {"file": "syn-cora/h0.30-r1.npz", "split": 0}, (1490, 5936, 1433, 894)),
        (LINK, {"dataset": "WebKB/Texas", "root": ".", "split": 0}, (183, 277, 1703, 277)),
        (GRAPH, {"dataset": "TU/ENZYMES", "root": "TU"}, (19580, 74564, 21, 360)),
        (MATCH, {"dataset": "GED/AIDS700nef", "root": "."}, (None, None, 29, 8400)),
    ],
)
def test_public_sets(task, keys, sizes):
    dataset = load(shared("."), task, **keys)
    found = (dataset.graph.nodes, dataset.graph.edge_index.shape[1], dataset.graph.width, len(dataset.train))
    assert tuple(size and value for size, value in zip(sizes, found, strict=True)) == sizes
