"""One table and the roles of its columns. Every complaint names the file and the row."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.files import reading
from gnnguard_audit.data.splits import SPLITS
from gnnguard_audit.data.tables.files import Expected, read_table
from gnnguard_audit.data.tables.words import MISSING, plain, trimmed, with_digits

ENDS = ("source", "target")


class Table:
    """`roles` gives each role's possible column names, best first. `numbers` gives its place from 1, for a
    table with no header, whose pairs are otherwise its first two columns.
    """

    def __init__(self, path: Path, roles: Mapping[str, Sequence[str]], numbers: Mapping[str, int]) -> None:
        self.path, pairs = path, ENDS[0] in roles
        # The splits' names are cells more often than they are columns.
        known = {plain(name) for names in roles.values() for name in names} - set(SPLITS)
        frame, self.has_header = read_table(path, Expected(known, numbers.values(), pairs))
        self.frame = frame.set_axis(range(frame.shape[1]), axis=1)  # its index is the row number
        self.names = {column: str(name).strip() for column, name in enumerate(frame.columns)}
        self.used: dict[int, str] = {}  # each column that has been read, and as what
        self.left_out: dict[int, str] = {}  # and why
        if not self.has_header:
            places = (dict(zip(ENDS, (1, 2), strict=True)) if pairs else {}) | dict(numbers)
            roles = {role: [str(number)] for role, number in places.items()}
        self.columns = {
            role: found for role, options in roles.items() if (found := self._find(options)) is not None
        }
        for column in [c for c, name in self.names.items() if re.fullmatch(r"|Unnamed: [1-9]\d*", name)]:
            if not (cells := self.frame[column].notna()).any():
                del self.names[column]
            elif column != min(self.names):  # the first is the index that pandas and R write
                raise self.error(cells, "it has more cells than the header", "Quote any separator in a cell.")
        if "split" in self.columns:
            for column in [self.columns.pop(role) for role in list(self.columns) if role.endswith("_mask")]:
                if plain(self.names[column]) not in SPLITS:  # `train` may be a feature, such as a word
                    self.left_out[column] = "a second split"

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
        if role not in self.columns:
            cause = f"it has no `{role}` column; it has {', '.join(list(self.names.values())[:12])}"
            remedy = f'Add one, or name it under [data]: columns = {{ {role} = "..." }}'
            if not self.has_header:
                cause = f"it has no header, and none of its {len(self.names)} columns is given as `{role}`"
                remedy = f"Add a header, or give its number from 1 under [data]: columns = {{ {role} = ... }}"
            raise AuditError(self.path, cause, remedy)
        self.used[self.columns[role]] = role
        return self.cells(self.columns[role])

    def cells(self, column: int) -> pd.Series:
        """A column as trimmed text, in which 7 and 7.0 are the same."""
        return trimmed(self.frame[column]).str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)

    def spare(self) -> list[int]:
        """The columns that have no role."""
        return [column for column in self.names if column not in self.columns.values()]

    def named(self, chosen: Sequence[str | int]) -> list[int]:
        exact = {name: column for column, name in self.names.items()}
        found = [exact[name] if name in exact else self._find([name]) for name in map(str, chosen)]
        if None in found:
            raise AuditError(self.path, f"it has no column `{chosen[found.index(None)]}`", "Check `columns`.")
        return [column for column in found if column is not None]

    def listed(self, columns: Sequence[int], word: str = "and") -> str:
        return f" {word} ".join(f"`{n}`" if self.has_header else n for n in map(self._shown, columns))

    def holds_lists(self, column: int) -> bool:
        return bool(len(self)) and isinstance(self.frame[column].iloc[0], np.ndarray)

    def holds_fractions(self, column: int) -> bool:
        cells = self.frame[column]
        if pd.api.types.is_numeric_dtype(cells):
            return pd.api.types.is_float_dtype(cells) and bool((cells.dropna() % 1 != 0).any())
        return bool(self.cells(column).str.fullmatch(r"[-+]?\d*[.,]\d+([eE][-+]?\d+)?").any())

    def numbers(self, columns: Sequence[int], role: str, remedy: str = "Give a number.") -> np.ndarray:
        """[rows, values] float32. A Parquet column of lists gives one value for each place."""
        self.used |= dict.fromkeys(columns, role)
        return np.hstack([self._numbers(column, remedy) for column in columns])

    def record(self) -> dict[str, Any]:
        """For the report: the columns that were read in each role, and why the others were not."""
        used: dict[str, list[str]] = {}
        for column, role in self.used.items():
            used.setdefault(role, []).append(self._shown(column))
        left_out = {
            self._shown(column): self.left_out.get(column, "not read in this task")
            for column in self.names
            if column not in self.used
        }
        return {"file": self.path.name, "rows": len(self), "used": used, "left_out": left_out}

    def _shown(self, column: int) -> str:
        name = self.names[column]
        return name if name and self.has_header else f"column {name or column + 1}"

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
        if self.holds_lists(column):
            if (uneven := cells.str.len() != len(cells.iloc[0])).any():
                raise self.error(uneven, f"`{name}` has another length than in the first row", "Even them.")
            with reading(self.path, "a table of numbers", remedy):
                values = np.stack(cells).astype(np.float32)
        else:
            if not pd.api.types.is_numeric_dtype(cells):
                cells = self._parsed(trimmed(cells), name, remedy)
            with np.errstate(over="ignore"):
                values = cells.to_numpy(np.float32, na_value=np.nan)[:, None]
        if (gaps := ~np.isfinite(values).all(1)).any():
            raise self.error(gaps, f"the value of `{name}` is missing or infinite", "Fill it in.")
        return values

    def _parsed(self, text: pd.Series, name: str, remedy: str) -> pd.Series:
        cells = with_digits(text).str.replace("\N{MINUS SIGN}", "-")
        if (commas := cells.str.fullmatch(r"[-+]?[\d.]*\d,[\d,.]+(e[-+]?\d+)?")).any():
            if not self._decimal_commas:
                cause = f"the comma in {{}} of `{name}` may mark decimals or thousands"
                raise self.error(commas, cause, "Save the numbers with no thousands separator.", text)
            if (points := cells.str.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}")).any():
                cause = f"the point in {{}} of `{name}` may mark thousands, as other rows have decimal commas"
                raise self.error(points, cause, "Save the numbers with no thousands separator.", text)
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
                cells = trimmed(cells)
                if column not in self.columns.values() and cells.str.fullmatch(r"[-+]?[\d,]*\.[\d,]+").any():
                    return False
                comma = cells.str.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
                sure = sure or (comma & ~cells.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}")).any()
        return bool(sure)
