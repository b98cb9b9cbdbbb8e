"""Which of a table's columns are its features and its label. Where that is not clear, the user is asked."""

import re
from collections.abc import Collection, Sequence

import pandas as pd

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.names import words_of
from gnnguard_audit.data.tables.labels import SPLIT_WORDS
from gnnguard_audit.data.tables.table import Table
from gnnguard_audit.data.tables.words import MISSING, is_id_name, is_index_name, plain, with_digits

# A cell that stands for a number, even if it cannot be read as one: 12 kg, [0.1, 0.2], tensor(0.1), USD 10.
QUANTITY = r"\W*\d|[\w.]+\(\W*\d|\{.*\d|\D{1,8}\d+[.,]\d+\W*$|([A-Z]{3} |USD|EUR|GBP|[A-Z]{1,2}\$|kr|Rs)\W*\d"
PROSE = r"(name|title|text|abstract|description|comment|note|remark|url|doi|address|smiles)s?"
FEW_ROWS = 10  # in so few, every label may differ by chance


def feature_columns(table: Table, chosen: Sequence[str | int] | None, key: str) -> list[int]:
    """The columns that the spec lists under `key`, or else all that have no role and hold quantities."""
    free = [column for column in table.spare() if column not in table.left_out]
    if chosen is not None:
        table.left_out |= dict.fromkeys(free, f"not listed in {key}")
        return table.named(chosen)
    table.left_out |= {column: reason for column in free if (reason := _why_not(table, column, key))}
    return [column for column in free if column not in table.left_out]


def _why_not(table: Table, column: int, key: str) -> str | None:
    name, cells = table.names[column], table.frame[column]
    if table.holds_lists(column):
        return None
    if is_index_name(name):
        numbers = pd.to_numeric(cells, errors="coerce")
        # `level_0` of zeros and ones is a one-hot feature, and an `index` with fractions a measurement.
        counts = (numbers % 1 == 0).all() and (numbers.is_unique or numbers.max() > 1)
        if counts or not re.fullmatch(r"index|level_\d+", name.lower()):
            return "row numbers"
    if is_id_name(name) and cells.is_unique:
        return "ids"
    prose = re.fullmatch(PROSE, "".join(words_of(name)[-1:]))
    if prose and cells.isna().all():
        return "empty"
    if pd.api.types.is_numeric_dtype(cells):
        return None
    text = table.cells(column)
    text = text[~text.str.lower().isin(MISSING)]
    values = text.drop_duplicates()
    quantities = values.str.match(QUANTITY) | with_digits(values).isin(["0", "1"])
    if prose and with_digits(values).str.contains(r"[^\W\d_e]").any():
        return "names or text"
    # Distinct values are counted, so that numbers with many a "below the limit" among them stay numbers.
    if 2 * quantities.sum() >= len(values):
        return None
    if 1 < len(values) <= (len(text) + 1) / 2:
        cause = f"`{name}` holds categories, such as {values.iloc[0][:40]!r}, and a model takes numbers"
        remedy = (
            "Save it in the numbers that the model was trained on. If it is no feature, give it its role or"
            f" list the others under [data]: columns = {{ {key} = [...] }}"
        )
        raise AuditError(table.path, cause, remedy)
    return "names or text"


def choose_label(table: Table, options: Sequence[str], features: Collection[int], scores: bool) -> None:
    """Of the columns that are named like a label, the one that can be it. Only `scores` have fractions."""
    found = [c for c, name in table.names.items() if plain(name) in map(plain, options) and c not in features]
    found = [c for c in found if c == table.columns.get("label") or c not in table.columns.values()]
    able = [column for column in found if scores or not table.holds_fractions(column)] or found[:1]
    if not able:
        return
    table.columns["label"] = label = able[0]
    labels = table.cells(label)
    for column in set(table.spare()) - {*able, *features}:
        # `label_id` beside `label` numbers the same classes, perhaps in another order.
        if {"label", "class", "target"} & set(words_of(table.names[column])) and not table.holds_lists(
            column
        ):
            other = table.cells(column)
            if labels.nunique() == other.nunique() == (labels + "\x1f" + other).nunique():
                able.append(column)
    able += [] if scores or len(able) > 1 else _likelier_labels(table, label, features)
    if len(able) > 1:
        cause = f"the label may be {table.listed(able, 'or')}"
    elif not scores and len(table) > FEW_ROWS and labels.is_unique and not table.holds_fractions(label):
        cause = f"`{table.names[label]}` differs in every row, so it holds no classes"
    else:
        return
    remedy = 'Name it under [data]: columns = { label = "..." }.'
    raise AuditError(
        table.path, cause, remedy + " List `features` too, if the other is no feature." * (len(able) > 1)
    )


def _likelier_labels(table: Table, label: int, features: Collection[int]) -> list[int]:
    """`category` may be a feature, and `y` beside `x` a coordinate. The label is then another column."""
    name, spare = plain(table.names[label]), [c for c in table.spare() if c not in features]
    coordinate = name == "y" and any(plain(table.names[column]) == "x" for column in spare)
    if name != "category" and not coordinate:
        return []
    others = [c for c in spare if plain(table.names[c]) != "x" and not table.holds_lists(c)]
    flags = [column for column in others if words_of(table.names[column])[:1] in (["is"], ["has"])]
    classes = table.cells(label).nunique()
    fewer = [c for c in others if not table.holds_fractions(c) and 1 < table.cells(c).nunique() < classes]
    return flags or fewer * coordinate


def check_missing_roles(table: Table, features: Collection[int], labelled: bool = True) -> None:
    """Without a label every pair is a link, and without a split every pair was trained on. Only in a table
    that should be `labelled` is a column of zeros and ones in doubt."""
    split = any(role == "split" or role.endswith("_mask") for role in table.columns)
    for column in table.spare():
        if column in features or table.holds_lists(column) or is_index_name(table.names[column]):
            continue
        values = set(with_digits(table.cells(column).drop_duplicates())) - {""}
        for role, meant in (
            ("label", labelled and "label" not in table and values in ({"0", "1"}, {"-1", "1"})),
            ("split", not split and bool(values.intersection(SPLIT_WORDS))),
        ):
            if meant:
                cause = f"it has no `{role}` column, and `{table.names[column]}` may be one"
                remedy = (
                    f'Name it under [data]: columns = {{ {role} = "..." }}. If it is none, delete it,'
                    " or list it in `edge_features` if it is one of those."
                )
                raise AuditError(table.path, cause, remedy)
