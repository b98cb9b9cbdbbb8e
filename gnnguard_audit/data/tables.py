"""Graphs from a table of nodes and a table of edges, in the form that `load` would return."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data

from gnnguard_audit.data.checks import check_size
from gnnguard_audit.data.splits import MASKS
from gnnguard_audit.data.table import Table, plain
from gnnguard_audit.data.table_labels import class_numbers, split_masks, truths
from gnnguard_audit.errors import AuditError
from gnnguard_audit.settings.sources import Columns, DataSource
from gnnguard_audit.tasks.base import Task

Roles = dict[str, tuple[str, ...]]
ID: Roles = {"id": ("id", "node_id", "node", "name")}
GRAPH: Roles = {"graph": ("graph", "graph_id")}
SPLIT: Roles = {
    "split": ("split", "set", "subset", "partition"),
    **{mask: (mask, f"is_{mask.removesuffix('_mask')}", mask.removesuffix("_mask")) for mask in MASKS},
}
LABEL = ("label", "class", "y", "target", "category")
ENDS: Roles = {
    "source": ("source", "src", "from", "source_id", "node_1", "id_1", "graph_1", "first", "u"),
    "target": ("target", "dst", "to", "target_id", "node_2", "id_2", "graph_2", "second", "v", "destination"),
}
EDGE: Roles = {"weight": ("weight", "edge_weight"), "edge_id": ("edge_id", "id")}
PAIR_LABEL: Roles = {"label": ("label", "score", "similarity", "edge_label", "y")}


def load_tables(source: DataSource, task: Task, folder: Path) -> Any:
    named = source.columns or Columns()

    def table(key: str, *parts: Roles, needs: tuple[str, ...] = ()) -> Table:
        if (file := getattr(source, key)) is None:
            raise AuditError("[data]", f"{task.name} from tables needs `{key}`", "Name that table too.")
        roles = {role: names for part in parts for role, names in part.items()}
        given = {role: (name,) for role in roles if (name := getattr(named, role, None))}
        opened = Table(folder / file, roles | given)
        for role in (role for role in needs if role in given):
            opened.text(role)
        return opened

    links, many = (task.unit, task.arity) == ("node", 2), task.unit == "graph"
    # Elsewhere `y` is more likely a coordinate than a label.
    labels: Roles = {"label": LABEL if task.name == "node-classification" else LABEL[:2]}
    nodes = table("nodes", ID, GRAPH if many else {}, labels, SPLIT, needs=("id",))
    edges = table("edges", ENDS, EDGE, GRAPH if many else {}, SPLIT | PAIR_LABEL if links else {})
    _check_kinds(nodes, edges, source)
    ids = _Ids(nodes, "id", by_graph="graph" in edges)
    graph = _graph(nodes, edges, ids, named)
    last = np.arange(len(nodes)) == len(nodes) - 1
    if plain(ids.index[-1]) in ("total", "grandtotal") and not (graph.edge_index == len(nodes) - 1).any():
        raise nodes.error(last, "it looks like a row of totals", "Delete it, or give that node another id.")
    if links:
        pairs = table("pairs", ENDS, SPLIT, PAIR_LABEL) if source.pairs else edges
        return _links(graph, edges, pairs, ids)
    if not many:
        masks = split_masks(nodes)
        graph.y = torch.from_numpy(class_numbers(nodes, source.classes, masks.get("train")))
        return graph.update({f"{name}_mask": torch.tensor(mask) for name, mask in masks.items()})
    owners, names = pd.factorize(_filled(nodes, "graph"))
    graphs = _separate(graph, torch.tensor(owners), edges)
    if task.arity == 2:
        rows = table("pairs", ENDS, SPLIT, PAIR_LABEL)
        first, second = (_looked_up(rows, end, rows.text(end), names, "graph", nodes) for end in ENDS)
        rows.text("label")
        scores = rows.numbers([rows.columns["label"]])[:, 0].tolist()
        items: list[Any] = [(graphs[i], graphs[j], s) for i, j, s in zip(first, second, scores, strict=True)]
        masks = split_masks(rows)
    else:
        rows = table("graphs", {"graph": (*GRAPH["graph"], "id"), "label": LABEL}, SPLIT)
        _looked_up(nodes, "graph", nodes.text("graph"), _Ids(rows, "graph").index, "graph", rows)
        masks = split_masks(rows)
        y = torch.from_numpy(class_numbers(rows, source.classes, masks.get("train")))
        places = _looked_up(rows, "graph", rows.text("graph"), names, "graph", nodes)
        items = [graphs[place].update({"y": label}) for place, label in zip(places, y[:, None], strict=True)]
    return {name: [items[i] for i in np.flatnonzero(mask)] for name, mask in masks.items()} or items


class _Ids:
    """Each row's id, or else its place from 0. `by_graph` ids need only be unique within a graph."""

    def __init__(self, table: Table, role: str, by_graph: bool = False) -> None:
        self.table, self.by_graph = table, by_graph
        if role == "id" and role not in table:
            counts = (
                table.text("graph").to_frame("g").groupby("g").cumcount() if by_graph else range(len(table))
            )
            ids = pd.Series(counts, table.frame.index).astype("string")
        else:
            ids = _filled(table, role)
        self.index = pd.Index(self._keys(table, ids))
        if (again := self.index.duplicated()).any():
            first = table.frame.index[(self.index == self.index[again.argmax()]).argmax()]
            raise table.error(again, f"the id {{}} is a duplicate of row {first}", "Give each one row.", ids)

    def ends(self, table: Table) -> Tensor:
        keys = (self._keys(table, table.text(end)) for end in ENDS)
        found = [
            _looked_up(table, e, k, self.index, "node", self.table) for e, k in zip(ENDS, keys, strict=True)
        ]
        return torch.from_numpy(np.stack(found).astype(np.int64))

    def _keys(self, table: Table, ids: pd.Series) -> pd.Series:
        return table.text("graph") + "\x1f" + ids if self.by_graph else ids


def _filled(table: Table, role: str) -> pd.Series:
    text = table.text(role)
    if (text == "").any():
        raise table.error(text == "", f"its `{role}` is empty", "Fill it in, or delete the row.")
    return text


def _looked_up(
    table: Table, role: str, keys: pd.Series, known: pd.Index, what: str, home: Table
) -> np.ndarray:
    places = known.get_indexer(keys)
    if (places < 0).any():
        cause = f"its {role} {{}} is no {what} of {home.path.name}"
        raise table.error(places < 0, cause, f"Mend the id, or add that {what}.", table.text(role))
    return places


def _check_kinds(nodes: Table, edges: Table, source: DataSource) -> None:
    """Columns of words are left out, so those that change what the graph is must not pass unseen."""
    named = source.columns or Columns()
    for table, chosen, names in (
        (nodes, named.features, ("nodetype", "ntype")),
        (edges, named.edge_features, ("edgetype", "etype", "relation", "type")),
    ):
        for column, name in table.names.items():
            cells = table.frame[column]
            if plain(name) not in names or column in table.columns.values():
                continue
            kinds = set(cells.dropna().astype(str).str.strip().str.lower())
            if "undirected" in kinds and source.undirected is None:
                cause = f"`{name}` calls edges undirected, and each row is read as one direction"
                raise AuditError(table.path, cause, "Set `undirected` under [data], to true or false.")
            typed = len(kinds - {"directed", "undirected"}) > 1 and not pd.api.types.is_numeric_dtype(cells)
            if typed and chosen is None:
                cause = f"`{name}` makes it a heterogeneous graph, which is not supported"
                remedy = "If the model does not use it, list `features` or `edge_features` in `columns`."
                raise AuditError(table.path, cause, remedy)


def _graph(nodes: Table, edges: Table, ids: _Ids, named: Columns) -> Data:
    features = nodes.others(named.features)
    if not len(nodes):
        raise AuditError(nodes.path, "it has no rows", "Give one row a node.")
    check_size(str(nodes.path), len(nodes), len(edges), len(features))
    graph = Data(edge_index=ids.ends(edges))
    remedy = "Give a number, or list the columns to use under [data]: columns = {{ {} = [...] }}"
    if features:
        graph.x = torch.from_numpy(nodes.numbers(features, remedy.format("features")))
    else:
        graph.num_nodes = len(nodes)
    attributes = edges.others(named.edge_features)
    if "weight" in edges and edges.columns["weight"] not in attributes:
        graph.edge_weight = torch.from_numpy(edges.numbers([edges.columns["weight"]])[:, 0])
    if attributes:
        graph.edge_attr = torch.from_numpy(edges.numbers(attributes, remedy.format("edge_features")))
    return graph


def _links(graph: Data, edges: Table, pairs: Table, ids: _Ids) -> Any:
    """Messages pass along the edge table's true training edges."""

    def labelled(table: Table) -> np.ndarray:
        return truths(table, "label", None) if "label" in table else np.ones(len(table), bool)

    held = split_masks(edges)
    kept = labelled(edges) & held.get("train", not held)
    graph = graph.edge_subgraph(torch.tensor(kept))
    masks = split_masks(pairs)
    if not masks and pairs is edges and "label" not in edges:
        return graph
    ends, y = ids.ends(pairs), torch.tensor(labelled(pairs)).float()
    parts = {name: torch.tensor(mask) for name, mask in (masks or {"train": np.ones(len(y), bool)}).items()}
    splits = {
        name: Data(**graph.to_dict(), edge_label_index=ends[:, mask], edge_label=y[mask])
        for name, mask in parts.items()
    }
    return {"train": graph, **splits}


def _separate(graph: Data, owner: Tensor, edges: Table) -> list[Data]:
    """One graph for each number in `owner`."""
    sides = owner[graph.edge_index]
    if (crossing := sides[0] != sides[1]).any():
        raise edges.error(crossing, "it joins two graphs", "Mend its ids, or the nodes' `graph`.")
    sizes, order = owner.bincount(), owner.argsort(stable=True)
    local = order.argsort() - (sizes.cumsum(0) - sizes)[owner]
    own_edges = sides[0].argsort(stable=True).split(sides[0].bincount(minlength=len(sizes)).tolist())
    return [
        Data(
            **({"x": graph.x[own]} if "x" in graph else {"num_nodes": len(own)}),
            edge_index=local[graph.edge_index[:, links]],
            **{name: graph[name][links] for name in ("edge_attr", "edge_weight") if name in graph},
        )
        for own, links in zip(order.split(sizes.tolist()), own_edges, strict=True)
    ]
