"""Which folder each audit's reports go to, so that no audit overwrites another's."""

import itertools
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from gnnguard_audit.errors import AuditError

MANIFEST, SIGNATURE = "manifest.json", "manifest.sig"
# All that a run may write to a report's folder, and so all that the next may remove.
FILES = ("report.json", "ownership.html", "privacy.html", MANIFEST, SIGNATURE)
SOURCE = ".source"  # the file that asked for a folder's audit, relative to that folder
SIGN = '<meta name="generator" content="gnnguard-audit">'


class Folders:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._claims: dict[tuple[Path, str], dict[str, Path]] = {}

    @property
    def index(self) -> Path:
        """Other tools write an `index.html` to `reports` too."""
        path = self.root / "index.html"
        ours = not path.exists() or SIGN.encode() in path.read_bytes()
        return path if ours else self.root / "gnnguard-index.html"

    def clear(self, sources: Collection[Path]) -> None:
        """Removes the reports that these files asked for in earlier runs."""
        if not sources:
            return
        resolved = {source.resolve() for source in sources}
        with writing(self.root):
            self.index.unlink(missing_ok=True)
            for marker in self.root.glob(f"*/{SOURCE}"):
                if _source_of(marker.parent) in resolved:
                    _empty(marker.parent)

    def claim(self, source: Path, name: str, hashes: Mapping[str, str]) -> Path:
        """The folder `name`, unless another file's audit has it, or an audit of another target."""
        claims = self._claims.setdefault((source, name), {})
        identity = "".join(hashes.get(part, "") for part in ("target", "data", "train", "settings"))
        # An audit that has not loaded its inputs has no hashes yet, and shares with the first that has.
        if claims and not identity:
            return next(iter(claims.values()))
        if identity not in claims:
            with writing(self.root):
                claims[identity] = claims.pop("") if "" in claims else self._free(source.resolve(), name)
        return claims[identity]

    def _free(self, source: Path, name: str) -> Path:
        taken = {str(folder).casefold() for claims in self._claims.values() for folder in claims.values()}
        names = itertools.chain(
            [name], [f"{name}-{source.parent.name}"], (f"{name}-{n}" for n in itertools.count(2))
        )
        folders = (
            self.root / (re.sub(r'[<>:"/\\|?*\x00-\x1f]', "_", n).strip(". ") or "audit") for n in names
        )
        folder = next(
            f for f in folders if str(f).casefold() not in taken and _source_of(f) in (None, source)
        )
        folder.mkdir(parents=True, exist_ok=True)
        _empty(folder)
        write_file(folder / SOURCE, _relative(source, folder))
        return folder


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"reports cannot be written there ({error.strerror})"
        raise AuditError(folder, cause, "Name another folder with --gnnguard-reports.") from error


def write_file(path: Path, content: str | bytes) -> None:
    """A reader never sees a part of it."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _relative(source: Path, folder: Path) -> str:
    """So that a project can be moved or cloned with its reports."""
    return os.path.relpath(source, folder) if source.drive == folder.drive else str(source)


def _source_of(folder: Path) -> Path | None:
    """None for a folder that no file of today has a claim to."""
    if not (folder / SOURCE).is_file():
        return None
    source = (folder / (folder / SOURCE).read_text(encoding="utf-8")).resolve()
    return source if source.is_file() else None


def _empty(folder: Path) -> None:
    for name in FILES:
        (folder / name).unlink(missing_ok=True)
