"""Where the system cannot confine the owner's code: copies of the files that it might write over."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from gnnguard_audit.core.errors import AuditError

MODELS = (".pt", ".pth", ".ckpt", ".safetensors", ".onnx", ".bin", ".pkl", ".npz", ".npy", ".h5")
MOST_BYTES, MOST_FOLDERS = 2 << 30, 500


class Copies:
    """Of the files that the code or a spec names, and of the model files around them."""

    def __init__(self, folder: Path, sources: Iterable[Path], store: Path) -> None:
        self.store = Path(tempfile.mkdtemp(dir=store))
        sources = list(sources)
        self.files = [file for file in dict.fromkeys(_at_risk(folder, sources)) if file not in sources]
        self._kept: dict[Path, tuple[Path, tuple[int, int] | None]] = {}

    def update(self) -> None:
        """Before the code runs."""
        room = MOST_BYTES
        for index, file in enumerate(self.files):
            copy, stamp = self.store / str(index), _stamp(file)
            if stamp is None or stamp[0] > room:
                self._kept.pop(file, None)
                continue
            room -= stamp[0]
            if self._kept.get(file) != (copy, stamp):
                with suppress(FileNotFoundError, PermissionError):
                    shutil.copy2(file, copy)
                    self._kept[file] = copy, stamp

    def changed(self) -> list[Path]:
        return [file for file, (_, stamp) in self._kept.items() if _stamp(file) != stamp]

    def put_back(self, where: object) -> None:
        """Raises AuditError if a file has changed. That may be the user's doing, so both are kept."""
        if not (changed := self.changed()):
            return
        aside = Path(tempfile.mkdtemp(prefix="gnnguard-replaced-"))
        for index, file in enumerate(changed):
            with suppress(FileNotFoundError):
                shutil.copy2(file, aside / f"{index}-{file.name}")
            file.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(self._kept.pop(file)[0], file)
        cause = (
            f"{', '.join(map(str, changed[:3]))}{' and others' * (len(changed) > 3)} changed while it ran,"
            f" and has been put back. What replaced it is in {aside}"
        )
        raise AuditError(
            where, cause, "Save with torch, safetensors, NumPy or `open`, or to a temporary file."
        )


def _stamp(file: Path) -> tuple[int, int] | None:
    try:
        return (status := file.stat()).st_size, status.st_mtime_ns
    except OSError:
        return None


def _at_risk(folder: Path, sources: list[Path]) -> Iterator[Path]:
    named = [
        Path(os.path.realpath(file.parent / os.path.expanduser(word) if beside else folder / word))
        for file in (*folder.glob("*.audit.toml"), *(file for file in sources if file.suffix == ".py"))
        for word in _quoted(file.read_text("utf-8", "replace"))
        for beside in (False, True)
    ]
    yield from filter(os.path.isfile, named)
    for top in dict.fromkeys((folder, *(path for path in named if path not in folder.parents))):
        for place, folders, names in islice(os.walk(top), MOST_FOLDERS):
            folders[:] = [
                n for n in folders if n[0] != "." and n not in ("raw", "processed", "site-packages")
            ]
            yield from (Path(place, name).resolve() for name in names if name.endswith(MODELS))


def _quoted(text: str) -> Iterator[str]:
    """Each string, and each word of one that is a command."""
    for _, string in re.findall(r"""(["'])([^\n\0]+?)\1""", text):
        yield from {string, *string.split()}
