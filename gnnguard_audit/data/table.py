"""One CSV or Parquet table, as people save them. Every complaint names the file and the row."""

import csv
import itertools
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet

from gnnguard_audit.data.checks import MAX_EDGES, MAX_FEATURE_VALUES
from gnnguard_audit.errors import AuditError
from gnnguard_audit.reading import MAX_DATA_BYTES, head_of, reading

SEPARATORS = ",;\t| "
HEADER_WITHIN, MAX_LINE = 50, 10_000_000
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "?", "-")
TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0"}


def plain(name: object) -> str:
    return re.sub(r"[\W_]+", "", str(name)).casefold()


class Table:
    """`roles` gives each role's possible column names, best first. The frame's index is the row number."""

    def __init__(self, path: Path, roles: Mapping[str, Sequence[str]]) -> None:
        self.path = path
        known = {plain(name) for names in roles.values() for name in names}
        if head_of(path, MAX_DATA_BYTES).startswith(b"PAR1"):
            with reading(path, "Parquet"):
                frame = _read_parquet(path)
        else:
            with reading(path, "a CSV table", 'Save it as "CSV UTF-8", with one row an item, or as Parquet.'):
                frame = _read_csv(path, known, [names[0] for names in roles.values()])
        names = [str(name).strip() for name in frame.columns]
        self.frame = frame.set_axis(range(len(names)), axis=1)
        self.names = dict(enumerate(names))
        self.columns = {
            role: found for role, options in roles.items() if (found := self._find(options)) is not None
        }
        for column in [
            column for column, name in self.names.items() if not name or re.fullmatch(r"Unnamed: \d+", name)
        ]:
            cells = self.frame[column]
            if column == 0 and "id" in roles and "id" not in self.columns and cells.notna().all():
                self.columns["id"] = column  # the index that pandas and R write
            elif column and cells.notna().any():
                raise self.error(
                    cells.notna(), "it has more cells than the header", "Quote any separator in a cell."
                )
            else:
                del self.names[column]
        if "split" in self.columns:  # then a column called `train` or `test` is a feature, such as a word
            self.columns = {role: c for role, c in self.columns.items() if not role.endswith("_mask")}

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, role: str) -> bool:
        return role in self.columns

    def error(self, rows: Any, cause: str, remedy: str, cells: Any = None) -> AuditError:
        """About the first of the rows that a mask marks. `{}` in the cause is that row's cell."""
        first = int(np.asarray(rows).argmax())
        if cells is not None:
            cause = cause.replace("{}", repr(str(np.asarray(cells)[first])[:80]), 1)
        return AuditError(f"{self.path}, row {self.frame.index[first]}", cause, remedy)

    def text(self, role: str) -> pd.Series:
        """A column as trimmed text, in which 7 and 7.0 are the same."""
        if role not in self.columns:
            cause = f"it has no `{role}` column; it has {', '.join(list(self.names.values())[:12])}"
            remedy = f'Add one, or name it under [data]: columns = {{ {role} = "..." }}'
            raise AuditError(self.path, cause, remedy)
        return _text(self.frame[self.columns[role]]).str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)

    def others(self, chosen: Sequence[str] | None) -> list[int]:
        """The columns of these names; by default, all that have no role and are not mere words."""
        if chosen is None:
            return [c for c in self.names if c not in self.columns.values() and not self._remarks(c)]
        exact = {name: column for column, name in self.names.items()}
        found = [exact[name] if name in exact else self._find([name]) for name in chosen]
        if None in found:
            raise AuditError(self.path, f"it has no column `{chosen[found.index(None)]}`", "Check `columns`.")
        return [column for column in found if column is not None]

    def numbers(self, columns: Sequence[int], remedy: str = "Give a number.") -> np.ndarray:
        """[rows, values] float32. A Parquet column of lists gives one value for each place."""
        blocks = [self._numbers(column, remedy) for column in columns]
        return np.hstack(blocks) if blocks else np.zeros((len(self), 0), np.float32)

    def _remarks(self, column: int) -> bool:
        """Titles, say. One cell like a number makes it a column of numbers, whose other cells are faults."""
        cells = self.frame[column]
        if pd.api.types.is_numeric_dtype(cells) or not len(cells) or isinstance(cells.iloc[0], np.ndarray):
            return False
        words = _text(cells).str.lower()
        return not (words.str.match(r"\W*\d").any() or words.isin(TRUTHS).any() or words.isin(MISSING).all())

    def _find(self, options: Sequence[str]) -> int | None:
        for option in options:
            found = [column for column, name in self.names.items() if plain(name) == plain(option)]
            found = [column for column in found if self.names[column] == option] or found
            if len(found) > 1:
                raise AuditError(self.path, f"it has {len(found)} columns named `{option}`", "Keep one.")
            if found:
                return found[0]
        return None

    def _numbers(self, column: int, remedy: str) -> np.ndarray:
        cells, name = self.frame[column], self.names[column]
        if len(cells) and isinstance(cells.iloc[0], np.ndarray):
            if (uneven := cells.str.len() != len(cells.iloc[0])).any():
                raise self.error(uneven, f"`{name}` has another length than in the first row", "Even them.")
            with reading(self.path, "a table of numbers", remedy):
                values = np.stack(cells).astype(np.float32)
        else:
            if not pd.api.types.is_numeric_dtype(cells):
                cells = self._parsed(_text(cells), name, remedy)
            with np.errstate(over="ignore"):
                values = cells.to_numpy(np.float32, na_value=np.nan)[:, None]
        if (gaps := ~np.isfinite(values).all(1)).any():
            raise self.error(gaps, f"the value of `{name}` is missing or infinite", "Fill it in.")
        return values

    def _parsed(self, text: pd.Series, name: str, remedy: str) -> pd.Series:
        cells = text.str.lower().replace(TRUTHS).str.replace("\N{MINUS SIGN}", "-")
        if (commas := cells.str.fullmatch(r"[-+]?[\d.]*\d,[\d,.]+(e[-+]?\d+)?")).any():
            if not self._decimal_commas:
                cause = f"the comma in {{}} of `{name}` may mark decimals or thousands"
                raise self.error(commas, cause, "Save the numbers with no thousands separator.", text)
            cells = cells.str.replace(",", ".")
        values = pd.to_numeric(cells, errors="coerce")
        if (bad := values.isna() & ~cells.isin(MISSING)).any():
            raise self.error(bad, f"{{}} in `{name}` is not a number", remedy, text)
        return values

    @cached_property
    def _decimal_commas(self) -> bool:
        """Some number can only be read so, and none is written with a point."""
        sure = False
        for column in self.names:
            cells = self.frame[column]
            if pd.api.types.is_float_dtype(cells) and (cells.dropna() % 1 != 0).any():
                return False
            if pd.api.types.is_string_dtype(cells.dtype):
                cells = _text(cells)
                if column not in self.columns.values() and cells.str.fullmatch(r"[-+]?[\d,]*\.[\d,]+").any():
                    return False
                comma = cells.str.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
                sure = sure or (comma & ~cells.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}")).any()
        return bool(sure)


def _text(cells: pd.Series) -> pd.Series:
    return cells.astype("string").fillna("").str.strip()


def _read_parquet(path: Path) -> pd.DataFrame:
    metadata = pyarrow.parquet.read_metadata(path)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    values = sum(group.column(index).num_values for group in groups for index in range(group.num_columns))
    for what, size, limit in (("rows", metadata.num_rows, MAX_EDGES), ("values", values, MAX_FEATURE_VALUES)):
        if size > limit:
            raise AuditError(path, f"it has {size:,} {what}; the limit is {limit:,}", "Audit a part of it.")
    frame = pd.read_parquet(path)
    frame = frame.reset_index(names=[name or "" for name in frame.index.names])
    return frame.set_axis(range(1, len(frame) + 1))


def _read_csv(path: Path, known: set[str], usual: Sequence[str]) -> pd.DataFrame:
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(itertools.islice(iter(lambda: file.readline(MAX_LINE), ""), HEADER_WITHIN))
    # The header is the row with the most names that we know, under the separator that gives it most cells.
    best, header, skip, separator = (0, 0), [], 0, ","
    for mark in SEPARATORS:
        for index, line in enumerate(lines):
            if mark == " " and any(other in line for other in SEPARATORS[:-1]):
                continue
            cells = _cells(line, mark)
            named = known & {plain(cell) for cell in cells if len(cell) < 200 and not cell[:1].isdigit()}
            if named and (score := (len(named), len(cells))) > best:
                best, header, skip, separator = score, cells, index + 1, mark
    if not header:
        cause = (
            f"it has no header with columns such as {', '.join(usual)}; it begins {lines[0][:80].strip()!r}"
        )
        raise AuditError(path, cause, "Add a header, or name its columns in `columns` under [data].")
    # Room for cells past the header's, which pandas would otherwise take for an index.
    header += [""] * (max(len(_cells(line, separator)) for line in lines[skip - 1 :]) - len(header))
    frame = pd.read_csv(
        path,
        sep=separator,
        encoding="utf-8-sig",
        header=None,
        names=range(len(header)),
        skiprows=skip,
        skip_blank_lines=False,
        skipinitialspace=True,
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
        dtype={index: str for index, name in enumerate(header) if plain(name) in known or not name},
    )
    frame.index += skip + 1
    blank = frame.isna()
    for column in frame.select_dtypes(exclude="number"):
        blank[column] = _text(frame[column]) == ""
    return frame.mask(blank)[~blank.all(axis=1)].set_axis(header, axis=1)


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # one very long cell: this is not the separator
        return []
