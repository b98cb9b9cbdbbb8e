"""The words that people write in tables, as names of columns and in cells."""

import re

import pandas as pd

from gnnguard_audit.core.names import words_of

MISSING = ("", "na", "n/a", "n.a.", "#n/a", "nan", "null", "none", "<na>", "?", "-", "--")
TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
INITIALS = ({"y": "1", "n": "0"}, {"t": "1", "f": "0"})


def plain(name: object) -> str:
    return re.sub(r"[\W_]+", "", str(name)).casefold()


def is_id_name(name: str) -> bool:
    pattern = r"(.*_)?(id|idx|uid|uuid|key)|(node|vertex|row)_?(id|index|number|name)?|name"
    return bool(re.fullmatch(pattern, "_".join(words_of(name))))


def is_index_name(name: str) -> bool:
    """What pandas, R and spreadsheets call a column of row numbers."""
    pattern = r"|#|index|level_\d+|unnamed: 0(\.\d+)*|__index_level_\d+__|\.\.\.1"
    return bool(re.fullmatch(pattern, name.lower()))


def trimmed(cells: pd.Series) -> pd.Series:
    return cells.astype("string").fillna("").str.strip()


def with_digits(text: pd.Series) -> pd.Series:
    """In lower case, with 1 and 0 for true and false. An initial counts only in a column of nothing else."""
    cells = text.str.lower().replace(TRUTHS)
    for initials in INITIALS:
        if cells.isin([*initials, "0", "1", *MISSING]).all():
            return cells.replace(initials)
    return cells
