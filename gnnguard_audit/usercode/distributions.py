"""Libraries that are installed outside Python's own folders, as `pip install --target` puts them."""

import csv
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path, PurePosixPath


def installed_in(folders: Iterable[str]) -> Iterator[Path]:
    """The packages and modules that an installer has recorded. An editable project is not among them."""
    for folder in map(Path, folders):
        for distribution in metadata.distributions(path=[str(folder)]):
            rows = csv.reader((distribution.read_text("RECORD") or "").splitlines())
            names = {PurePosixPath(row[0]).parts[0] for row in rows if row and row[0].endswith(".py")}
            yield from (folder.absolute() / name for name in names if name.partition(".")[0].isidentifier())
