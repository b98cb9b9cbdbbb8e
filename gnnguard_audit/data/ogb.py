"""The raw folders of the Open Graph Benchmark, read as OGB's own loaders read them."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import index_to_mask

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.files import read_inert, reading
from gnnguard_audit.core.task import Task
from gnnguard_audit.data.tables.files import unpacked
from gnnguard_audit.settings.sources import DataSource
from gnnguard_audit.tasks.checks import check_nodes, check_size

# The folder does not say whether each edge stands for two. OGB keeps that in its package.
BOTH_WAYS = r"ogbn-(proteins|products)|ogbl-(ppa|collab|ddi)|ogbg-(mol\w+|ppa)"
ONE_WAY = r"ogbn-arxiv|ogbl-(citation|wikikg)2?|ogbg-code2?"
OPTIONS = {"add_inverse_edge": bool, "split_type": str}
PARTS = {"train": "train", "val": "valid", "test": "test"}
ENDING = ".csv.gz"
OTHER_LAYOUTS = {
    "triplet-type-list.csv.gz": "it is a heterogeneous graph, whose reverse edges only you know",
    "data.npz": "it is in OGB's binary layout",
}
_REBUILD = np.zeros(0).__reduce__()[0]
# What a saved NumPy array of numbers names, in NumPy 1 and 2.
ARRAYS = (
    *((_REBUILD, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
    *(np.ndarray, np.dtype, *{type(np.dtype(code)) for code in "?bBhiIlLqfd"}),
)


def load_ogb(source: DataSource, task: Task, folder: Path) -> Any:
    """One graph with masks, or else the graphs or the labelled pairs of each split."""
    name, options = str(source.dataset).lower().replace("_", "-"), source.options or {}
    if odd := [key for key, value in options.items() if type(value) is not OPTIONS.get(key)]:
        remedy = "It takes `add_inverse_edge`, which is true or false, and `split_type`, a folder's name."
        raise AuditError(name, f"`options.{odd[0]}` is not allowed", remedy)
    kind, level = name[3], task.level
    if not {"n": level.unit == "node", "l": level.unit == "node" and level.arity == 2}.get(
        kind, level.unit == "graph" and level.arity == 1
    ):
        raise AuditError(name, f"it is no data set for {task.name}", "Check `task`.")
    home = _home(folder / str(source.root), name)
    raw, split = home / "raw", _split_folder(home / "split", options.get("split_type"))
    graphs = _graphs(raw, bool(options.get("add_inverse_edge", _both_ways(name, options))))
    if kind == "g":
        for graph, y in zip(graphs, _labels(raw, "graph-label", len(graphs), task), strict=True):
            graph.y = y[None].clone()
        parts = _places(split, len(graphs), "graph")
        return {part: [graphs[place] for place in places.tolist()] for part, places in parts.items()}
    graph, nodes = graphs[0], graphs[0].num_nodes
    if kind == "l":
        return {
            part: Data(**graph.to_dict(), **_pairs(saved, split)) for part, saved in _saved(split).items()
        }
    masks = {f"{part}_mask": index_to_mask(at, nodes) for part, at in _places(split, nodes, "node").items()}
    return graph.update({"y": _labels(raw, "node-label", nodes, task), **masks})


def _both_ways(name: str, options: dict[str, Any]) -> bool:
    if "add_inverse_edge" not in options and not re.fullmatch(f"{BOTH_WAYS}|{ONE_WAY}", name):
        remedy = "Under [data], add `options = { add_inverse_edge = true }`, or false, as its loader has it."
        raise AuditError(name, "its folder does not say whether each edge stands for both directions", remedy)
    return bool(re.fullmatch(BOTH_WAYS, name))


def _home(root: Path, name: str) -> Path:
    """`root` is what OGB's loader was given, the set's own folder, or its `raw`."""
    own, given = name.replace("-", "_"), root.parent if root.name == "raw" else root
    named = [path for path in sorted(root.glob("*")) if path.name.lower() in (own, name, f"{own}_pyg")]
    another = re.match("ogb[nlg]_", given.name) and given.name.removesuffix("_pyg") != own
    for home in named + [given] * (not another):
        for file, cause in OTHER_LAYOUTS.items():
            if (home / "raw" / file).exists():
                raise AuditError(home, cause, "Return it from a `load` function, through OGB's own loader.")
        if (home / "raw" / f"edge{ENDING}").exists():
            return home
    remedy = f"Set `root` to the folder that holds {own}/raw/edge{ENDING}. Nothing is downloaded."
    raise AuditError(root, f"the raw files of {name} are not here", remedy)


def _split_folder(splits: Path, chosen: object) -> Path:
    names = sorted(path.name for path in splits.glob("[!.]*") if path.is_dir())
    if not names:
        raise AuditError(splits, "there is no split here", "Copy the set's `split` folder beside `raw`.")
    if chosen in names or (chosen is None and len(names) == 1):
        return splits / str(chosen or names[0])
    remedy = 'Under [data], name the one that the target trained on: options = { split_type = "..." }.'
    raise AuditError(splits, f"it holds {', '.join(names)}" + f", and no {chosen}" * bool(chosen), remedy)


def _read(folder: Path, name: str, rows: int | None = None) -> Tensor:
    """[rows, columns]. Whole numbers stay whole, since OGB's molecules are embedded by them."""
    path = folder / f"{name}{ENDING}"
    content = unpacked(path)
    with reading(path, "a table of numbers", "It must have no header. For text, use a `load` function."):
        values = pd.read_csv(io.BytesIO(content), header=None).to_numpy()
        values = values.astype(np.int64 if values.dtype.kind in "iu" else np.float32, order="C")
    if rows not in (None, len(values)):
        cause = f"it has {len(values):,} rows, and the set's other files call for {rows:,}"
        raise AuditError(path, cause, "Get a whole copy of the set.")
    return torch.from_numpy(values)


def _attributes(raw: Path, unit: str, rows: int) -> dict[str, Tensor]:
    """The features, and further files such as `node_year` under their own names."""
    names = {f"{unit}-feat": "x" if unit == "node" else "edge_attr"}
    names |= {(name := path.name.removesuffix(ENDING)): name for path in raw.glob(f"{unit}_*{ENDING}")}
    return {key: _read(raw, name, rows) for name, key in names.items() if (raw / f"{name}{ENDING}").exists()}


def _graphs(raw: Path, both_ways: bool) -> list[Data]:
    nodes = _read(raw, "num-node-list")[:, 0].long()
    edges = _read(raw, "num-edge-list", len(nodes))[:, 0].long()
    check_size(str(raw), int(nodes.sum()), int(edges.sum()) * (1 + both_ways), 0)
    ends = _read(raw, "edge", int(edges.sum())).long()
    of_nodes, of_edges = _attributes(raw, "node", int(nodes.sum())), _attributes(raw, "edge", len(ends))
    if "edge_weight" in of_edges:
        of_edges["edge_weight"] = of_edges["edge_weight"][:, 0].float()
    if "edge_reltype" in of_edges:
        of_edges["edge_type"] = of_edges.pop("edge_reltype")[:, 0]
    if both_ways:  # each edge is followed by its reverse
        edges, ends = 2 * edges, torch.stack([ends, ends.flip(1)], 1).flatten(0, 1)
        of_edges = {name: values.repeat_interleave(2, 0) for name, values in of_edges.items()}
    parts = {name: values.split(nodes.tolist()) for name, values in of_nodes.items()}
    parts |= {name: values.split(edges.tolist()) for name, values in of_edges.items()}
    return [
        Data(
            edge_index=own.T.clone(memory_format=torch.contiguous_format),
            num_nodes=count,
            **{name: values[number].clone() for name, values in parts.items()},
        )
        for number, (count, own) in enumerate(zip(nodes.tolist(), ends.split(edges.tolist()), strict=True))
    ]


def _labels(raw: Path, name: str, rows: int, task: Task) -> Tensor:
    y = _read(raw, name, rows)
    whole = task.head.has_classes and bool((y == y.long()).all())
    return y.long() if whole else y.float()


def _places(split: Path, count: int, what: str) -> dict[str, Tensor]:
    if (split / "split_dict.pt").exists():
        parts = {part: torch.as_tensor(places).long() for part, places in _saved(split).items()}
    else:
        parts = {part: _read(split, name)[:, 0].long() for part, name in PARTS.items()}
    for part, places in parts.items():
        check_nodes(places, count, PARTS[part], str(split), what)
    return parts


def _saved(split: Path) -> dict[str, Any]:
    def read(name: str) -> Any:
        return read_inert(split / f"{name}.pt", ARRAYS, "Save only arrays of numbers, in dicts.")

    whole = read("split_dict") if (split / "split_dict.pt").exists() else None
    with reading(split, "OGB's splits", "It needs train, valid and test."):
        return {part: read(name) if whole is None else whole[name] for part, name in PARTS.items()}


def _pairs(saved: Any, split: Path) -> dict[str, Tensor]:
    """The links and `edge_neg`. A list of negatives for each link is left out, as it serves only a rank."""
    remedy = "Each needs `edge`, `source_node` and `target_node`, or `head`, `relation` and `tail`."
    with reading(split, "OGB's splits of links", remedy):
        values = {name: torch.as_tensor(array).long() for name, array in saved.items()}
        ends = ("head", "tail") if "head" in values else ("source_node", "target_node")
        links = values["edge"] if "edge" in values else torch.stack([values[end] for end in ends], 1)
        pairs = torch.cat([links, values.get("edge_neg", links[:0])])
        relations = {"edge_label_type": values["relation"].flatten()} if "relation" in values else {}
        labels = (torch.arange(len(pairs)) < len(links)).float()
        return {"edge_label_index": pairs.T.contiguous(), "edge_label": labels, **relations}
