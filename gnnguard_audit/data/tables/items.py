"""A table that names some of the data's items, one to a row. Errors reach reports, so they quote no cell."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.data.tables.graphs import ENDS, GRAPH, ID
from gnnguard_audit.data.tables.ids import filled
from gnnguard_audit.data.tables.molecules import SMILES
from gnnguard_audit.data.tables.table import Table
from gnnguard_audit.data.tables.words import is_id_name, is_index_name

WHOLE = r"\+?\d{1,18}"
STILL_HELD = (
    "The audit asks the target about each item, so the data must still hold it and its label, in any split."
)
ALONE = {"node": ID["id"], "graph": (*GRAPH["graph"], *SMILES, "id")}
# For each of a pair's columns. The first alone stands for all the pairs of that node or graph.
PAIRED = (
    (*ENDS["source"], "head", "user", "user_id", "node", "node_id", "graph"),
    (
        *ENDS["target"],
        "tail",
        *(f"{name}{end}" for name in ("item", "movie", "product") for end in ("", "_id")),
    ),
    ("edge_type",),
)


def read_items(
    path: Path, columns: Sequence[str], ids: Sequence[str] | None
) -> tuple[Table, np.ndarray, np.ndarray]:
    """The table, [items, up to as many as `columns`] numbers, and each item's place among its rows.

    `ids` are what the data's own tables call each node or graph. Several may share one.
    """
    others = PAIRED if len(columns) > 1 else [ALONE[columns[0]]]
    roles = {name: (name, *more) for name, more in zip(columns, others, strict=False)}
    table = Table(path, roles, {columns[0]: 1})
    if table.has_header and not table.columns and len(columns) == 1:
        named = [column for column, name in table.names.items() if not is_index_name(name)]
        table.columns = dict(zip(columns, named, strict=True)) if len(named) == 1 else {}
    elif not table.has_header:
        table.columns = _by_place(table, columns, ids)
    # Its second end under another name must not be read as all the pairs of its first.
    lone = (
        len(columns) > 1
        and columns[1] not in table
        and any(_may_hold_ids(table, c, ids) for c in table.spare())
    )
    if columns[0] not in table or lone:
        header = ",".join(name.replace(" ", "_") for name in columns[:2])
        raise AuditError(
            path, "its header does not say which column names the items", f"Begin it with `{header}`."
        )
    if not len(table):
        raise AuditError(path, "it names no items", "Give one row an item.")
    found = pd.DataFrame({"row": np.arange(len(table))})
    for place, role in enumerate(columns):
        if role not in table:
            break
        cells = filled(table, role)
        if ids is None or place > 1:
            if (odd := ~cells.str.fullmatch(WHOLE)).any():
                remedy = "The data has no ids of its own, so give each item's number, counted from 0."
                raise table.error(odd, f"its {role} is no whole number", remedy)
            found[role] = cells.astype(np.int64).to_numpy()[found.row]
            continue
        if (odd := ~cells.isin(ids)).any():
            raise table.error(odd, f"its {role} is no id of the data's tables", STILL_HELD)
        numbers = pd.Series(np.arange(len(ids)), ids, name=role)
        found = found.join(numbers, on=cells.to_numpy()[found.row]).drop(columns="key_0", errors="ignore")
    return table, found.drop(columns="row").to_numpy(np.int64), found.row.to_numpy()


def _may_hold_ids(table: Table, column: int, ids: Sequence[str] | None) -> bool:
    cells, name = table.cells(column), table.names[column]
    named = cells.str.fullmatch(WHOLE) if ids is None else cells.isin(ids)
    return not is_index_name(name) and (is_id_name(name) or bool(named.all()))


def _by_place(table: Table, columns: Sequence[str], ids: Sequence[str] | None) -> dict[str, int]:
    """Words above a list of numbers are its title or its header. With more columns of numbers than an item
    has, or with fewer, it is not clear which are meant."""
    cells = {column: table.cells(column) for column in table.names}
    numeric = pd.DataFrame(
        {
            column: own.str.fullmatch(WHOLE) | own.isin(() if ids is None else ids)
            for column, own in cells.items()
        }
    )
    rows, first = numeric.iloc[:, 0].to_numpy(bool), next(iter(cells.values()))
    if rows.any() and rows.argmax() <= 3 and first.iloc[rows.argmax() :].str.fullmatch(WHOLE).all():
        table.frame, numeric = table.frame[rows], numeric[rows]
    present = [column for column in table.names if table.frame[column].notna().any()]
    counted = [column for column in present if numeric[column].all()]
    if len(counted) > len(columns) or len(present) < min(2, len(columns)):
        return {}
    return dict(zip(columns[: max(2, len(counted))], present, strict=False))
