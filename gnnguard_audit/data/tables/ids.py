"""Joining tables by their ids."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.data.tables.table import ENDS, Table
from gnnguard_audit.data.tables.words import is_id_name, is_index_name

NAME_IT = 'Name the column of ids under [data]: columns = { id = "..." }.'


class Ids:
    """Each row's id, or else its place from 0. `by_graph` ids need only be unique within a graph."""

    def __init__(self, table: Table, role: str, by_graph: bool = False) -> None:
        self.table, self.by_graph = table, by_graph
        ids = _places(table, by_graph) if role == "id" and role not in table else filled(table, role)
        self.index = pd.Index(_keys(table, ids, by_graph))
        if (again := self.index.duplicated()).any():
            first = table.frame.index[(self.index == self.index[again.argmax()]).argmax()]
            raise table.error(again, f"the id {{}} is a duplicate of row {first}", "Give each one row.", ids)

    def ends(self, table: Table) -> Tensor:
        nodes = self.table
        ids = f"ids are in {nodes.listed([nodes.columns['id']])}" if "id" in nodes else "rows count from 0"
        more = f" Its {ids}; `columns.id` under [data] names another column."
        found = [
            looked_up(
                table, end, _keys(table, table.text(end), self.by_graph), self.index, "node", nodes, more
            )
            for end in ENDS
        ]
        return torch.from_numpy(np.stack(found).astype(np.int64))


def choose_id(nodes: Table, edges: Table, features: Collection[int] | None) -> None:
    """Give the role `id` to the column that the edges refer to. `features` are those that the spec lists."""
    by_graph, usual = "graph" in edges, nodes.columns.get("id")
    columns = [c for c in nodes.spare() if c not in (features or ()) and not nodes.holds_lists(c)]
    if usual is not None:
        columns = [usual, *(column for column in columns if is_id_name(nodes.names[column]))]
    if len(nodes.names) == 1 and columns:
        nodes.columns["id"] = columns[0]
    if columns == [nodes.columns.get("id")]:
        return
    keys = _candidates(nodes, columns, by_graph)
    ends = pd.concat([_keys(edges, edges.text(end), by_graph) for end in ENDS]).drop_duplicates()
    held = {column: found for column, ids in keys.items() if (found := ends.isin(ids)).any()}
    if usual is not None and not (usual in held and held[usual].all()):
        return
    named = [column for column in held if is_id_name(nodes.names[column])]
    indexes = [column for column in held if is_index_name(nodes.names[column])]
    if not any(held[column].all() for column in named):
        places = _keys(nodes, _places(nodes, by_graph), by_graph)
        for column in (c for c in held if held[c].all() and c not in (*named, *indexes)):
            if features is None or not (keys[column] == places).all():
                cause = f"it has no `id` column, and {nodes.listed([column])} holds all the ends of the edges"
                remedy = f"{NAME_IT} If the edges count rows from 0, add a column `id` that does."
                raise AuditError(nodes.path, cause, remedy)
    fitting = [column for column in named or indexes if held[column].all()]
    if any(not (keys[column] == keys[fitting[0]]).all() for column in fitting):
        raise AuditError(nodes.path, f"the edges may refer to {nodes.listed(fitting, 'or')}", NAME_IT)
    # A column that holds only some of the ends is taken too, so that the row of a missing one is named.
    if chosen := fitting or named or indexes:
        nodes.columns["id"] = chosen[0]


def _candidates(nodes: Table, columns: list[int], by_graph: bool) -> dict[int, pd.Series]:
    """The columns that are mostly distinct: one repeated id is a fault to report, and makes no feature."""
    most = nodes.text("graph").value_counts().max() if by_graph else len(nodes)
    keys = {
        column: _keys(nodes, nodes.cells(column), by_graph)
        for column in columns
        if (is_id_name(nodes.names[column]) or not nodes.holds_fractions(column))
        and 2 * nodes.frame[column].nunique() > most
    }
    return {column: ids for column, ids in keys.items() if 2 * ids.nunique() > len(nodes)}


def _places(table: Table, by_graph: bool) -> pd.Series:
    counts = table.text("graph").to_frame("g").groupby("g").cumcount() if by_graph else range(len(table))
    return pd.Series(counts, table.frame.index).astype("string")


def _keys(table: Table, ids: pd.Series, by_graph: bool) -> pd.Series:
    return table.text("graph") + "\x1f" + ids if by_graph else ids


def filled(table: Table, role: str) -> pd.Series:
    text = table.text(role)
    if (text == "").any():
        raise table.error(text == "", f"its `{role}` is empty", "Fill it in, or delete the row.")
    return text


def looked_up(
    table: Table, role: str, keys: pd.Series, known: pd.Index, what: str, home: Table, more: str = ""
) -> np.ndarray:
    places = known.get_indexer(keys)
    if (places < 0).any():
        cause, remedy = (
            f"its {role} {{}} is no {what} of {home.path.name}",
            f"Mend the id, or add that {what}.",
        )
        if not table.has_header and places[0] < 0:
            more = " If this row is the header, name its columns in `columns` under [data]."
        raise table.error(places < 0, cause, remedy + more, table.text(role))
    return places
