"""Molecules from a table with a SMILES column, as PyG's `from_smiles` makes them."""

import importlib.util
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import from_smiles

from gnnguard_audit.core.errors import AuditError, describe
from gnnguard_audit.core.task import Task
from gnnguard_audit.data.tables.columns import check_missing_roles, choose_label
from gnnguard_audit.data.tables.graphs import LABEL, SPLIT
from gnnguard_audit.data.tables.ids import filled
from gnnguard_audit.data.tables.labels import class_numbers, label_values, split_masks
from gnnguard_audit.data.tables.table import Table
from gnnguard_audit.data.tables.words import MISSING, is_id_name, is_index_name, with_digits
from gnnguard_audit.settings.sources import Columns, DataSource

SMILES = ("smiles", "canonical_smiles", "isomeric_smiles", "smiles_string", "smi", "mol")
OPTIONS = ("with_hydrogen", "kekulize")
LISTED = 20


class Molecules:
    """The table that `graphs` names, where the spec has no other."""

    def __init__(self, source: DataSource, task: Task, folder: Path) -> None:
        if (task.level.unit, task.level.arity) != ("graph", 1):
            remedy = "Check `task`: a table of SMILES is for graph-classification or graph-regression."
            raise AuditError("[data]", f"{task.name} from tables needs `edges`", remedy)
        self.source, self.task, self.named = source, task, source.columns or Columns()
        roles = {"smiles": SMILES, **LABEL, **SPLIT}
        given = {r: str(n) for r, n in asdict(self.named).items() if r in roles and isinstance(n, str | int)}
        numbers = {role: int(name) for role, name in given.items() if name.isdecimal()}
        roles |= {role: (name,) for role, name in given.items()}
        self.table = Table(folder / str(source.graphs), roles, numbers)
        self.node_ids, self.graph_ids = None, dict[int, str]()  # as those of `Tables`
        if "smiles" not in self.table:
            cause = f"it has no `smiles` column; it has {', '.join(list(self.table.names.values())[:12])}"
            remedy = 'Name it under [data]: columns = { smiles = "..." }. Or give `nodes` and `edges` too.'
            raise AuditError(self.table.path, cause, remedy)
        for role in given:
            self.table.text(role)

    def record(self) -> dict[str, Any]:
        return {"graphs": self.table.record()}

    def load(self) -> Any:
        table = self.table
        if not len(table):
            raise AuditError(table.path, "it has no rows", "Give one row a molecule.")
        masks, columns = split_masks(table), self._label_columns()
        check_missing_roles(table, columns, labelled=False)
        y = self._labels(columns, masks.get("train"))
        known = (y >= 0 if y.dim() == 1 else ~y[:, 0].isnan() | (len(columns) > 1)).numpy()
        if (unlabelled := ~known & masks.get("train", False)).any():
            cause = "it is in the training split, and has no label"
            raise table.error(unlabelled, cause, "Label it, or take it out.")
        used = np.any(list(masks.values()), axis=0) if masks else known
        graphs = {row: graph.update({"y": y[[row]]}) for row, graph in self._graphs(used).items()}
        parts = {name: [graphs[row] for row in np.flatnonzero(mask).tolist()] for name, mask in masks.items()}
        return parts or list(graphs.values())

    def _label_columns(self) -> list[int]:
        table, named, classes = self.table, self.named.label, self.task.head.has_classes
        if named is not None:
            return table.named(named) if isinstance(named, tuple) else [table.columns["label"]]
        choose_label(table, LABEL["label"], (), not classes)
        if "label" in table:
            return [table.columns["label"]]
        values = {column: found for column in table.spare() if len(found := _numbers_in(table, column))}
        binary = classes and all(found.isin(["0", "1"]).all() for found in values.values())
        if len(values) == 1 or (values and binary):
            return list(values)
        options = table.listed(list(values)[:LISTED], "or")
        remedy = 'Name it under [data]: columns = { label = "..." }. For several, give a list of names.'
        raise AuditError(table.path, f"the label may be {options}" if values else "it has no label", remedy)

    def _labels(self, columns: list[int], train: np.ndarray | None) -> Tensor:
        """A class number for each row, or else a row of real numbers with NaN for a missing one."""
        table, classes, found = self.table, self.task.head.has_classes, []
        for column in columns:
            table.columns["label"] = column
            if classes and len(columns) == 1:
                return torch.from_numpy(class_numbers(table, self.source.classes, train))
            text = table.text("label")
            found.append(values := label_values(table))
            if classes and (odd := (values != 0) & (values != 1) & ~np.isnan(values)).any():
                cause = f"{{}} in {table.listed([column])} is neither 0 nor 1"
                raise table.error(odd, cause, "Leave a missing label empty, or check `task`.", text)
        return torch.from_numpy(np.stack(found, 1)).float()

    def _graphs(self, used: np.ndarray) -> dict[int, Data]:
        table, options = self.table, self.source.options or {}
        if odd := [key for key, value in options.items() if key not in OPTIONS or type(value) is not bool]:
            remedy = f"A table of SMILES takes {' and '.join(OPTIONS)}, each true or false."
            raise AuditError("[data]", f"`options.{odd[0]}` is not allowed", remedy)
        if importlib.util.find_spec("rdkit") is None:
            cause = "SMILES are read by RDKit, which is not installed"
            raise AuditError(table.path, cause, "Run `pip install rdkit`.")
        texts, rows, graphs = filled(table, "smiles").to_numpy(), np.arange(len(table)), {}
        for row in rows[used].tolist():
            try:
                graphs[row] = from_smiles(str(texts[row]), **options)
            except ValueError as error:
                cause = f"{{}} has an atom or a bond that PyG has no number for ({describe(error)})"
                remedy = "Delete the row, or make the molecules in a `load` function."
                raise table.error(rows == row, cause, remedy, texts) from error
        self.graph_ids = {id(graph): texts[row] for row, graph in graphs.items()}
        # PyG makes a graph with no atoms of what RDKit cannot read.
        if invalid := [row for row, graph in graphs.items() if not graph.num_nodes]:
            others = ", ".join(map(str, table.frame.index[invalid[1:LISTED]]))
            remedy = "Mend it, or delete the row." + f" Other such rows: {others}." * bool(others)
            raise table.error(rows == invalid[0], "{} is no valid SMILES", remedy, texts)
        return graphs


def _numbers_in(table: Table, column: int) -> pd.Series:
    """The distinct values of a column that may hold labels, and none of any other."""
    name = table.names[column]
    if table.holds_lists(column) or is_id_name(name) or is_index_name(name):
        return pd.Series()
    values = with_digits(table.cells(column).drop_duplicates())
    values = values[~values.isin(MISSING)]
    return values if 2 * values.str.match(r"[-+\N{MINUS SIGN}]?[.,]?\d").sum() >= len(values) else pd.Series()
