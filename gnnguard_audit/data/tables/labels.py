"""A table's labels and splits."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gnnguard_audit.core.heads import MAX_CLASSES
from gnnguard_audit.data.splits import SPLITS
from gnnguard_audit.data.tables.table import Table
from gnnguard_audit.data.tables.words import MISSING, with_digits
from gnnguard_audit.tasks.checks import UNLABELLED

WORDS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}
SPLIT_WORDS = tuple(word for words in WORDS.values() for word in words)
NO_SPLIT = (*MISSING, *UNLABELLED, "unused", "other")


def split_masks(table: Table) -> dict[str, np.ndarray]:
    """The splits that have rows: from one column of words, or from a column of truth values each."""
    if "split" in table:
        words = table.text("split").str.lower()
        masks = {name: words.isin(WORDS[name]).to_numpy() for name in SPLITS}
        if (odd := ~words.isin([*NO_SPLIT, *SPLIT_WORDS])).any():
            raise table.error(odd, "{} is no split", "Write train, val or test, or leave it empty.", words)
    else:
        masks = {name: truths(table, f"{name}_mask") for name in SPLITS if f"{name}_mask" in table}
    return {name: mask for name, mask in masks.items() if mask.any()}


def truths(table: Table, role: str, empty: str | None = "0") -> np.ndarray:
    text = table.text(role)
    cells = with_digits(text).replace("", empty or "")
    if (odd := ~cells.isin(["0", "1"])).any():
        raise table.error(odd, f"{{}} in `{role}` is neither true nor false", "Write 1 or 0.", text)
    return (cells == "1").to_numpy(bool)


def label_values(table: Table) -> np.ndarray:
    """Each row's number, or NaN."""
    absent = table.text("label").str.lower().isin([*MISSING, *UNLABELLED]).to_numpy()
    if absent.all():
        raise table.error(absent, "neither it nor any other row has a label", "Give each row its number.")
    cells = table.frame[column := table.columns["label"]]
    table.frame[column] = cells.mask(absent, cells[~absent].iloc[0])  # so that the column can be read whole
    return np.where(absent, np.nan, table.numbers([column], "label")[:, 0])


def class_numbers(table: Table, classes: Sequence[str] | None, train: np.ndarray | None) -> np.ndarray:
    """Each row's class, or -1. Without `classes`, names and numbers that skip 0 count in sorted order."""
    text = table.text("label")
    absent = text.str.lower().isin([*MISSING, *UNLABELLED])
    numbers = pd.to_numeric(text.mask(absent).str.replace(",", "."), errors="coerce").astype(float)
    if classes is not None:
        lookup = {name.casefold(): index for index, name in enumerate(classes)}
        y = text.map({name: index for index, name in enumerate(classes)}).fillna(
            text.str.casefold().map(lookup)
        )
        if (unknown := y.isna() & ~absent & (text != "-1")).any():
            raise table.error(unknown, "the label {} is not in `classes`", "Add it, or mend it.", text)
    elif numbers[~absent].notna().all():
        if (fraction := ~absent & ((numbers % 1 != 0) | numbers.isna())).any():
            cause = "the label {} is no class"
            remedy = 'For regression, check `task`. Or name another column: columns = { label = "..." }'
            raise table.error(fraction, cause, remedy, text)
        y = numbers if set(numbers.dropna()) == {-1, 1} else numbers.mask(numbers < 0)
        if y.min() != 0 or y.max() >= MAX_CLASSES:
            y = y.rank(method="dense") - 1
    else:
        present = ~absent & (text != "-1")
        # Beside "mild" and "severe" it is a class. Only a split can show that the target did not train on it.
        doubtful = (text.str.lower() == "none") & (train is None)
        if numbers[present].notna().any():
            doubtful = present & numbers.isna()
        if doubtful.any():
            remedy = "List the classes in `classes` under [data], and leave the other labels empty."
            raise table.error(
                doubtful, "the label {} may be a class, or mark an unlabelled row", remedy, text
            )
        names = sorted(set(text[present]))
        folded = pd.Series(names, dtype="string").str.normalize("NFKC").str.casefold().str.rstrip(".")
        if (twice := folded.duplicated()).any():
            cause = "the label {} is also written in another letter case or spelling"
            remedy = "Write each class one way, or list them in `classes` under [data]."
            raise table.error(text == names[twice.argmax()], cause, remedy, text)
        y = text.map({name: index for index, name in enumerate(names)})
    y = y.astype(float).fillna(-1).to_numpy(np.int64, copy=True)
    if train is not None and (unlabelled := train & (y < 0)).any():
        remedy = "Label it, or take it out."
        if word := text[unlabelled].iloc[0]:
            remedy += f" If {word!r} is a class, list all the classes in `classes` under [data]."
        raise table.error(unlabelled, "it is in the training split, and has no label", remedy)
    return y
