"""Graphs from a table of nodes and a table of edges, in the form that `load` would return."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import is_undirected

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.task import Task
from gnnguard_audit.data.splits import MASKS
from gnnguard_audit.data.tables.columns import check_missing_roles, choose_label, feature_columns
from gnnguard_audit.data.tables.edge_lists import NamedNodes
from gnnguard_audit.data.tables.ids import Ids, choose_id, filled, looked_up
from gnnguard_audit.data.tables.labels import class_numbers, label_values, split_masks, truths
from gnnguard_audit.data.tables.table import Table
from gnnguard_audit.data.tables.words import plain
from gnnguard_audit.settings.sources import Columns, DataSource
from gnnguard_audit.tasks.checks import check_size

Roles = dict[str, tuple[str, ...]]
ID: Roles = {"id": ("id", "node_id", "node"), "name": ("name",)}
GRAPH: Roles = {"graph": ("graph", "graph_id")}
SPLIT: Roles = {
    "split": ("split", "set", "subset", "partition"),
    **{mask: (mask, f"is_{mask.removesuffix('_mask')}", mask.removesuffix("_mask")) for mask in MASKS},
}
LABEL: Roles = {"label": ("label", "class", "y", "target", "category")}
ENDS: Roles = {
    "source": (
        "source",
        "src",
        "from",
        "source_id",
        "from_node_id",
        "node_1",
        "id_1",
        "graph_1",
        "first",
        "u",
    ),
    "target": (
        *("target", "dst", "to", "target_id", "to_node_id", "node_2", "id_2", "graph_2", "second", "v"),
        "destination",
    ),
}
EDGE: Roles = {"weight": ("weight", "edge_weight"), "edge_id": ("edge_id", "id")}
PAIR_LABEL: Roles = {"label": ("label", "score", "similarity", "edge_label", "y")}
NODE_KINDS, EDGE_KINDS = ("nodetype", "ntype"), ("edgetype", "etype", "relation", "type")
PLAIN_NUMBERS = (
    "Save plain numbers, one to a column, or list the columns to use under [data]: columns = {{ {} = [...] }}"
)


class Tables:
    """The tables that a spec names, as one task reads them."""

    def __init__(self, source: DataSource, task: Task, folder: Path) -> None:
        self.source, self.task, self.folder = source, task, folder
        self.named = source.columns or Columns()
        self.given = {
            role: str(name) for role, name in asdict(self.named).items() if isinstance(name, str | int)
        }
        self.links, self.many = (task.level.unit, task.level.arity) == ("node", 2), task.level.unit == "graph"
        # The table whose rows are the task's items, with their labels and splits.
        self.items = "nodes" if not self.many else "graphs"
        if task.level.arity == 2:
            self.items = "edges" if self.links and not source.pairs else "pairs"
        self.opened: dict[str, Table] = {}
        self.node_ids: pd.Index | None = None  # of one graph. Each of many graphs has its id in `graph_ids`
        self.graph_ids: dict[int, str] = {}  # by the `id` of its `Data`

    def record(self) -> dict[str, Any]:
        return {key: table.record() for key, table in self.opened.items()}

    def load(self) -> Any:
        if self.links and not self.source.nodes:
            return self._edge_list()
        source, graph_role = self.source, GRAPH if self.many else {}
        # Elsewhere `y` is more likely a coordinate than a label.
        labels = LABEL if self.items == "nodes" else {"label": LABEL["label"][:2]}
        nodes = self._open("nodes", ID | graph_role | labels | SPLIT)
        edges = self._open("edges", ENDS | EDGE | graph_role | (SPLIT | PAIR_LABEL if self.links else {}))
        if not len(nodes):
            raise AuditError(nodes.path, "it has no rows", "Give one row a node.")
        _check_kinds(nodes, self.named.features, NODE_KINDS, source)
        _check_kinds(edges, self.named.edge_features, EDGE_KINDS, source)
        if "id" not in self.given:
            choose_id(nodes, edges, self._listed("nodes"))
        ids = Ids(nodes, "id", by_graph="graph" in edges)
        graph = self._graph(nodes, edges, ids)
        if self.many:
            return self._graphs(graph, nodes, edges)
        self.node_ids = None if ids.by_graph else ids.index
        if self.links:
            return self._with_pairs(graph, edges, self._pairs(edges), ids)
        masks = split_masks(nodes)
        graph.y = self._labels(nodes, masks)
        return graph.update({f"{name}_mask": torch.tensor(mask) for name, mask in masks.items()})

    def _edge_list(self) -> Any:
        edges = self._open("edges", ENDS | EDGE | SPLIT | PAIR_LABEL)
        _check_kinds(edges, self.named.edge_features, EDGE_KINDS, self.source)
        pairs = self._pairs(edges)
        ids = NamedNodes([edges] if pairs is edges else [edges, pairs])
        self.node_ids = None if ids.kept else ids.index
        check_size(str(edges.path), ids.count, len(edges), 0)
        graph = Data(edge_index=ids.ends(edges), num_nodes=ids.count)
        _check_first_edge(edges, graph.edge_index)
        return self._with_pairs(self._with_edge_values(graph, edges), edges, pairs, ids)

    def _pairs(self, edges: Table) -> Table:
        return self._open("pairs", ENDS | SPLIT | PAIR_LABEL) if self.source.pairs else edges

    def _with_pairs(self, graph: Data, edges: Table, pairs: Table, ids: Ids | NamedNodes) -> Any:
        labelled = pairs is not edges or bool(split_masks(edges))
        check_missing_roles(pairs, self._listed(self.items) or (), labelled)
        if self.task.level.item == "edge":
            return self._labelled_edges(graph, edges, pairs, ids)
        return _links(graph, edges, pairs, ids)

    def _open(self, key: str, usual: Roles) -> Table:
        if (file := getattr(self.source, key)) is None:
            raise AuditError("[data]", f"{self.task.name} from tables needs `{key}`", "Name that table too.")
        given = {role: name for role, name in self.given.items() if role in usual}
        # A role may be in several tables. This is the one that must have it, and that its number is for.
        home = {"label": self.items, "split": self.items, "graph": "nodes"}
        own = [role for role in given if home.get(role, key) == key]
        numbers = {role: int(given[role]) for role in own if given[role].isdecimal()}
        roles = usual | {
            role: (name, *usual[role]) if name.isdecimal() else (name,) for role, name in given.items()
        }
        table = self.opened[key] = Table(self.folder / file, roles, numbers)
        table.columns.pop("name", None)  # it tells the header, and is the id only if the edges refer to it
        if key == "graphs" and not table.has_header:
            table.columns["graph"] = 0
        for role in own:
            table.text(role)
        if "label" in usual and "label" not in given and (key == self.items or key == "edges"):
            choose_label(
                table,
                usual["label"],
                self._listed(key) or (),
                key == self.items and self.task.head.numeric,
            )
        return table

    def _labels(self, table: Table, masks: dict[str, np.ndarray]) -> Tensor:
        if not len(table):
            raise AuditError(table.path, "it has no rows, and so no labels", "Give one row for each item.")
        if self.task.head.has_classes:
            return torch.from_numpy(class_numbers(table, self.source.classes, masks.get("train")))
        return torch.from_numpy(label_values(table))

    def _labelled_edges(self, graph: Data, edges: Table, pairs: Table, ids: Ids | NamedNodes) -> Any:
        """The edge table's own labels and splits, or those of the pairs, which are asked on all the edges."""
        masks = {name: torch.tensor(mask) for name, mask in split_masks(pairs).items()}
        y = self._labels(pairs, split_masks(pairs))
        if pairs is edges:
            return graph.update({"edge_label": y, **{f"{name}_mask": mask for name, mask in masks.items()}})
        ends, every = ids.ends(pairs), {"train": torch.ones(len(y), dtype=torch.bool)}
        return {
            name: Data(**graph.to_dict(), edge_label_index=ends[:, mask], edge_label=y[mask])
            for name, mask in (masks or every).items()
        }

    def _listed(self, key: str) -> list[int] | None:
        """The columns of a table that the spec lists as features."""
        chosen = {"nodes": self.named.features, "edges": self.named.edge_features}.get(key)
        return None if chosen is None else self.opened[key].named(chosen)

    def _graph(self, nodes: Table, edges: Table, ids: Ids) -> Data:
        features = feature_columns(nodes, self.named.features, "features")
        check_size(str(nodes.path), len(nodes), len(edges), len(features))
        graph = Data(edge_index=ids.ends(edges))
        _check_last_node(nodes, ids, graph.edge_index)
        _check_first_edge(edges, graph.edge_index)
        if features:
            graph.x = torch.from_numpy(nodes.numbers(features, "features", PLAIN_NUMBERS.format("features")))
        elif self.many and "label" in nodes and self.named.features is None:
            cause = f"the nodes have no features, unless {nodes.listed([nodes.columns['label']])} is one"
            raise AuditError(
                nodes.path, cause, "List it in `columns.features` under [data], or give [] there."
            )
        else:
            graph.num_nodes = len(nodes)
        return self._with_edge_values(graph, edges)

    def _with_edge_values(self, graph: Data, edges: Table) -> Data:
        attributes = feature_columns(edges, self.named.edge_features, "edge_features")
        if attributes and not edges.has_header and self.named.edge_features is None:
            cause, number = (
                f"it has no header to say what {edges.listed(attributes[:1])} is",
                attributes[0] + 1,
            )
            remedy = f"In `columns`, give `weight = {number}`, or `edge_features` as [{number}] or []."
            raise AuditError(edges.path, cause, remedy)
        if "weight" in edges and edges.columns["weight"] not in attributes:
            graph.edge_weight = torch.from_numpy(edges.numbers([edges.columns["weight"]], "weight")[:, 0])
        if attributes:
            values = edges.numbers(attributes, "edge_features", PLAIN_NUMBERS.format("edge_features"))
            graph.edge_attr = torch.from_numpy(values)
        return graph

    def _graphs(self, graph: Data, nodes: Table, edges: Table) -> Any:
        owners, names = pd.factorize(filled(nodes, "graph"))
        graphs = _separate(graph, torch.tensor(owners), edges)
        if self.task.level.arity == 2:
            rows = self._open("pairs", ENDS | SPLIT | PAIR_LABEL)
            first, second = (looked_up(rows, end, rows.text(end), names, "graph", nodes) for end in ENDS)
            rows.text("label")
            scores = rows.numbers([rows.columns["label"]], "label")[:, 0].tolist()
            items: list[Any] = [
                (graphs[i], graphs[j], s) for i, j, s in zip(first, second, scores, strict=True)
            ]
            masks = split_masks(rows)
        else:
            rows = self._open("graphs", {"graph": (*GRAPH["graph"], "id")} | LABEL | SPLIT)
            looked_up(nodes, "graph", nodes.text("graph"), Ids(rows, "graph").index, "graph", rows)
            masks = split_masks(rows)
            y, self.graph_ids = self._labels(rows, masks), dict(zip(map(id, graphs), names, strict=True))
            places = looked_up(rows, "graph", rows.text("graph"), names, "graph", nodes)
            items = [
                graphs[place].update({"y": label}) for place, label in zip(places, y[:, None], strict=True)
            ]
        check_missing_roles(rows, ())
        return {name: [items[i] for i in np.flatnonzero(mask)] for name, mask in masks.items()} or items


def _check_last_node(nodes: Table, ids: Ids, ends: Tensor) -> None:
    last = np.arange(len(nodes)) == len(nodes) - 1
    if plain(ids.index[-1]) in ("total", "grandtotal") and not (ends == len(nodes) - 1).any():
        raise nodes.error(last, "it looks like a row of totals", "Delete it, or give that node another id.")


def _check_first_edge(edges: Table, ends: Tensor) -> None:
    if not edges.has_header and len(edges) > 2 and edges.frame.iloc[0, :2].tolist() == ["0", "1"]:
        rest = ends[:, 1:]
        if (rest == ends[:, :1]).all(0).any() or is_undirected(rest):
            cause = "it may be an edge, or the numbers that pandas writes as a header"
            raise edges.error(
                [True], cause, "Put `source,target` above it if it is an edge, or else in its place."
            )


def _check_kinds(table: Table, chosen: object, names: tuple[str, ...], source: DataSource) -> None:
    """The columns that say what kind of graph it is. `chosen` are the features that the spec lists."""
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
            cause = f"`{name}` makes it a heterogeneous graph, and only you know how its types were numbered"
            remedy = (
                "Return the graph from a `load` function. If the model does not use the types, list"
                " `features` or `edge_features` in `columns`."
            )
            raise AuditError(table.path, cause, remedy)
        if kinds <= {"directed", "undirected"}:
            table.left_out[column] = "the setting undirected decides"


def _links(graph: Data, edges: Table, pairs: Table, ids: Ids | NamedNodes) -> Any:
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
