"""The nodes of an edge list that has no node table: the ids that its rows name."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.data.tables.ids import filled
from gnnguard_audit.data.tables.table import ENDS, Table
from gnnguard_audit.data.tables.words import plain
from gnnguard_audit.tasks.checks import MAX_NODES

NUMBER = r"0|-?[1-9]\d{0,17}"
NODE_TABLE = "give a `nodes` table that lists the ids in the model's order"


class NamedNodes:
    """Whole numbers that start at 0 are kept. Other ids are numbered in sorted order, numbers by value."""

    def __init__(self, tables: Sequence[Table]) -> None:
        if not len(tables[0]):
            raise AuditError(tables[0].path, "it has no rows", "Give one row an edge.")
        columns = [(table, end, filled(table, end)) for table in tables for end in ENDS]
        ids = pd.concat([cells.drop_duplicates() for _, _, cells in columns]).drop_duplicates()
        numbers = ids.str.fullmatch(NUMBER)
        _check_sides(tables[0])
        self.kept = False
        if numbers.all():
            values = ids.astype(np.int64)
            self.index = pd.Index(ids.iloc[values.argsort().to_numpy()])
            self.kept = bool(values.min() == 0 and values.max() < MAX_NODES)
            self.count = int(values.max()) + 1 if self.kept else len(ids)
            return
        for table in tables:
            _check_first_row(table, pd.concat([cells for _, _, cells in columns]))
        # One stray word among numbers would renumber every node.
        if 2 * numbers.sum() > len(ids):
            table, end, cells = next(
                column for column in columns if not column[2].str.fullmatch(NUMBER).all()
            )
            cause = f"its {end} {{}} is no plain whole number, and most ids are"
            raise table.error(~cells.str.fullmatch(NUMBER), cause, f"Mend the row, or {NODE_TABLE}.", cells)
        self.index, self.count = pd.Index(sorted(ids)), len(ids)

    def ends(self, table: Table) -> Tensor:
        cells = [table.text(end) for end in ENDS]
        found = [own.to_numpy(np.int64) if self.kept else self.index.get_indexer(own) for own in cells]
        return torch.from_numpy(np.stack(found).astype(np.int64))


def _check_first_row(table: Table, ends: pd.Series) -> None:
    """No node table shows that a header of unusual names, or a title, names no nodes."""
    first = {table.text(end).iloc[0] for end in ENDS} if len(table) > 1 and not table.has_header else None
    if first and ends.isin(first).sum() == 2:
        remedy = (
            "If it is the header, name its columns under [data]:"
            ' columns = { source = "...", target = "..." }. If it is an edge, put `source,target` above it.'
        )
        raise table.error([True], "it may be a header, since no other row has either of its ids", remedy)


def _check_sides(edges: Table) -> None:
    names = [plain(edges.names[edges.columns[end]]) for end in ENDS]
    two_kinds = names[0].startswith(("user", "customer")) and names[1].startswith(
        ("item", "movie", "product", "book", "song")
    )
    if two_kinds and (shared := edges.text(ENDS[1]).isin(edges.text(ENDS[0]))).any():
        cause = f"{{}} is an id in both {edges.listed([edges.columns[end] for end in ENDS])}"
        remedy = "Number the items after the users, or return `HeteroData` from a `load` function."
        raise edges.error(shared, cause + ", so two nodes would become one", remedy, edges.text(ENDS[1]))
