"""A CSV or Parquet file as a frame whose index is the row number."""

import bz2
import codecs
import csv
import gzip
import io
import itertools
import lzma
import re
import zipfile
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow.parquet

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.files import MAX_DATA_BYTES, first_bytes, reading, zip_names
from gnnguard_audit.data.tables.words import is_id_name, plain, trimmed
from gnnguard_audit.tasks.checks import MAX_EDGES, MAX_FEATURE_VALUES

SEPARATORS = "\t;|, "
HEADER_WITHIN, MAX_LINE = 50, 10_000_000
MARKS = ("#", "%")
# A hashtag also starts with a mark, so only a line whose mark stands alone is sure to be a comment.
COMMENT = re.compile(r"[#%]+(\s|$)|%%")
NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Expected:
    """What tells a table's header from its other rows."""

    names: Collection[str]  # in `plain` form
    numbers: Collection[int]  # the columns that the spec gives by number
    pairs: bool  # the table starts with two ids, unless a header says otherwise


def read_table(path: Path, expected: Expected) -> tuple[pd.DataFrame, bool]:
    """The frame, and whether it has a header. Without one, its columns are named 1, 2 and so on."""
    if first_bytes(path, MAX_DATA_BYTES).startswith(b"PAR1"):
        with reading(path, "Parquet"):
            return _read_parquet(path), True
    content = unpacked(path).removeprefix(codecs.BOM_UTF8)
    with reading(path, "a CSV table", 'Save it as "CSV UTF-8", with one row an item, or as Parquet.'):
        return _read_csv(path, content, expected)


def _read_parquet(path: Path) -> pd.DataFrame:
    metadata = pyarrow.parquet.read_metadata(path)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    values = sum(group.column(index).num_values for group in groups for index in range(group.num_columns))
    for what, size, limit in (("rows", metadata.num_rows, MAX_EDGES), ("values", values, MAX_FEATURE_VALUES)):
        if size > limit:
            raise AuditError(path, f"it has {size:,} {what}; the limit is {limit:,}", "Audit a part of it.")
    frame = pd.read_parquet(path)
    for name in [name for name in frame.index.names if name in frame.columns]:  # set_index(drop=False)
        if frame.index.get_level_values(name).equals(pd.Index(frame[name])):
            frame = frame.reset_index(name, drop=True)
    if any(frame.index.names) or not frame.index.equals(pd.RangeIndex(len(frame))):
        names = [
            name if name and name not in frame.columns else f"__index_level_{level}__"
            for level, name in enumerate(frame.index.names)
        ]
        frame = frame.reset_index(names=names)
    return frame.set_axis(range(1, len(frame) + 1))


def _only_member(path: Path) -> IO[bytes]:
    names = [name for name in zip_names(path, MAX_DATA_BYTES) if not re.search(r"^__MACOSX/|/$", name)]
    if len(names) != 1:
        raise AuditError(path, f"it holds {len(names)} files", "Unpack it, and name the table's own file.")
    with zipfile.ZipFile(path) as archive:
        return archive.open(names[0])


OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
}


def unpacked(path: Path) -> bytes:
    first_bytes(path, MAX_DATA_BYTES)
    if (opener := OPENERS.get(path.suffix.lower())) is None:
        return path.read_bytes()
    with reading(path, f"a {path.suffix} file"), opener(path) as file:
        if file.seek(MAX_DATA_BYTES + 1) > MAX_DATA_BYTES:  # which keeps nothing in memory
            cause = f"it unpacks to more than the limit of {MAX_DATA_BYTES:,} bytes"
            raise AuditError(path, cause, "Give a smaller file.")
        file.seek(0)
        return file.read()


def _read_csv(path: Path, content: bytes, expected: Expected) -> tuple[pd.DataFrame, bool]:
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    lines: list[str] = []
    source = iter(lambda: text.readline(MAX_LINE), "")
    for line in source:  # the comments at the top may be any number
        lines.append(line)
        if _is_row(line):
            break
    else:
        raise AuditError(
            path, "it holds only comments and empty lines", "Give a header, and one row an item."
        )
    first = len(lines) - 1
    lines += itertools.islice(source, HEADER_WITHIN)
    header, skip, separator = _named_header(lines, first, expected) or _first_row(
        path, lines, first, expected
    )
    # Room for cells past the header's, which pandas would otherwise take for an index.
    width = max([len(header), *(len(_cells(line, separator)) for line in lines[skip:] if _is_row(line))])
    names = header + [""] * (width - len(header)) if header else [str(n + 1) for n in range(width)]
    if header:
        keys = [i for i, name in enumerate(names) if plain(name) in expected.names or is_id_name(name)]
    else:
        keys = [number - 1 for number in expected.numbers]
    body = _without_comments(content[len("".join(lines[:skip]).encode()) :], separator if width > 1 else None)
    frame = pd.read_csv(
        io.BytesIO(body),
        sep=separator,
        header=None,
        names=range(width),
        skip_blank_lines=False,
        skipinitialspace=True,
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
        dtype=dict.fromkeys([0, *keys, *[1] * (expected.pairs and not header)], str),
    )
    frame.index += skip + 1
    blank = frame.isna()
    for column in frame.select_dtypes(exclude="number"):
        blank[column] = trimmed(frame[column]) == ""
    frame = frame.mask(blank)[~blank.all(axis=1)].set_axis(names, axis=1)
    return (frame, True) if header else (frame.dropna(axis=1, how="all"), False)


def _named_header(lines: list[str], first: int, expected: Expected) -> tuple[list[str], int, str] | None:
    """The row with the most names that we know, under the separator that gives it most cells."""
    best, found = (0, False, 0), None
    for mark, index in itertools.product(SEPARATORS, range(max(first - 1, 0), len(lines))):
        line = lines[index].lstrip("#%") if index < first else lines[index]
        if (index > first and not _is_row(line)) or (mark == " " and set(line) & set(SEPARATORS[:-1])):
            continue
        cells = _cells(line, mark)
        named = {plain(c) for c in cells if len(c) < 200 and not c[:1].isdigit()}.intersection(expected.names)
        if (score := (len(named), index >= first, len(cells))) <= best or not named:
            continue
        if index < first:  # NumPy and SNAP write their header as the last comment
            fits = len(cells) == len(_cells(lines[first].rstrip(), mark)) and len(named) > expected.pairs
        else:  # under rows that are as full as it is, it is data that happens to hold such a word
            above = lines[max(first, index - min(len(named), 2)) : index]
            fits = len(above) < min(len(named), 2) or any(
                _filled(a, mark) != _filled(line, mark) for a in above
            )
        if fits:
            best, found = score, (cells, index + 1, mark)
    return found


def _first_row(path: Path, lines: list[str], first: int, expected: Expected) -> tuple[list[str], int, str]:
    """Where no row has a name that we know, the first is a header of other names, or data."""
    if lines[0].startswith("%%MatrixMarket"):  # its first row is the matrix's size
        first += 1
    mark = next((mark for mark in SEPARATORS if len(_cells(lines[first].strip(), mark)) > 1), ",")
    top, *rest = (_cells(line.rstrip(), mark) for line in lines[first:] if _is_row(line))
    numbers = [bool(NUMBER.fullmatch(cell.strip())) for cell in top]
    counted = [str(number) for number in range(len(top))]
    over_numbers = any(
        NUMBER.fullmatch(below.strip()) and not number
        for number, below in zip(numbers, rest[0] if rest else (), strict=False)
    )
    # pandas numbers columns that have no names. A short row of such numbers is more likely an edge.
    if top == ["", *counted[:-1]] or (top == counted and len(top) > 3):
        return top, first + 1, mark
    if over_numbers and not expected.numbers:
        return top, first + 1, mark
    if not (expected.pairs or expected.numbers or any(numbers)):
        cause = f"its first row, {lines[first][:80].strip()!r}, has no usual column name, and may be data"
        remedy = (
            "Under [data], give its columns in `columns`: by name, or by number from 1 if it has no header."
        )
        raise AuditError(path, cause, remedy)
    while first and _is_data(lines[first - 1], mark, top):
        first -= 1
    return [], first, mark


def _is_data(line: str, separator: str, row: list[str]) -> bool:
    """Whether a marked line is like this row, and so starts with a hashtag or a spreadsheet's #N/A."""
    if COMMENT.match(line) or not line.startswith(MARKS) or _filled(line, separator) != len(row):
        return False
    return bool(NUMBER.fullmatch(_cells(line, separator)[-1])) == bool(NUMBER.fullmatch(row[-1]))


def _is_row(line: str) -> bool:
    return bool(line.strip(SEPARATORS + "\r\n")) and not line.startswith((*MARKS, "sep="))


def _without_comments(body: bytes, separator: str | None) -> bytes:
    """Each leaves an empty line, so that rows keep their numbers. A line with an odd quote stays, since it
    may end a cell of several lines."""
    if not any(body.startswith(mark) or b"\n" + mark in body for mark in (b"#", b"%")):
        return body
    single = rf"|[^\r\n{re.escape(separator)}]*" if separator else ""
    comment = re.compile(rf"^[#%]+(?: [^\r\n]*|{single})(?=\r?$)".encode(), re.MULTILINE)
    return comment.sub(lambda found: found[0] * (found[0].count(b'"') % 2), body)


def _filled(line: str, separator: str) -> int:
    return sum(bool(cell.strip()) for cell in _cells(line, separator))


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # one very long cell: this is not the separator
        return []
