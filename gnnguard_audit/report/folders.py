"""Which folder each audit's report goes to, so that no report overwrites another.

A folder holds the report of its audit's latest run, or none. The reports that it held before are in
`earlier-runs/<folder>/1`, `2` and so on, each as it was written.
"""

import itertools
import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.storage import write_atomically
from gnnguard_audit.evidence.report_files import FILES, SOURCE

EARLIER = "earlier-runs"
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

    def all(self) -> list[Path]:
        return sorted(marker.parent for marker in self.root.glob(f"*/{SOURCE}"))

    def of(self, sources: Collection[Path]) -> dict[Path, Path]:
        """The folders that these files, or the files in these folders, asked for; each with its file."""
        wanted = {source.resolve() for source in sources}
        with writing(self.root):
            found = {folder: _source_of(folder) for folder in self.all()} if wanted else {}
        return {f: source for f, source in found.items() if source and wanted & {source, *source.parents}}

    def vacate(self, sources: Collection[Path]) -> list[Path]:
        """Leaves neither a report of theirs nor an index that could pass for those of a new run."""
        with self._locked():
            self.index.unlink(missing_ok=True)
            folders = self.of(sources)
            for folder, source in folders.items():
                self._take(folder, source)
        return list(folders)

    def claim(self, source: Path, name: str, hashes: Mapping[str, str]) -> Path:
        """The folder `name`, unless another file's audit has it, or an audit of another target."""
        claims = self._claims.setdefault((source, name), {})
        identity = "".join(hashes.get(part, "") for part in ("target", "data", "train", "settings"))
        # An audit that has not loaded its inputs has no hashes yet, and shares with the first that has.
        if claims and not identity:
            return next(iter(claims.values()))
        if identity not in claims:
            with self._locked():
                claims[identity] = claims.pop("") if "" in claims else self._free(source.resolve(), name)
        return claims[identity]

    @contextmanager
    def replacing(self, folder: Path, source: Path) -> Iterator[Path]:
        """A folder to write a report in. It takes the place of a claimed one only when it is whole."""
        with self._locked():
            self._take(folder, source)  # again, as a run beside this one may have finished meanwhile
            with self._draft() as draft:
                shutil.copy(folder / SOURCE, draft)
                yield draft
                if _is_only_ours(folder):
                    shutil.rmtree(folder)
                    draft.rename(folder)
                else:  # file by file, with the findings last
                    for name in reversed(_present(draft)):
                        shutil.move(draft / name, folder / name)

    def _free(self, source: Path, name: str) -> Path:
        claimed = (folder for claims in self._claims.values() for folder in claims.values())
        taken = {str(folder).casefold() for folder in (*claimed, self.root / EARLIER)}
        names = itertools.chain(
            [name], [f"{name}-{source.parent.name}"], (f"{name}-{n}" for n in itertools.count(2))
        )
        folders = (
            self.root / (re.sub(r'[<>:"/\\|?*\x00-\x1f]', "_", n).strip(". ") or "audit") for n in names
        )
        folder = next(
            f for f in folders if str(f).casefold() not in taken and _source_of(f) in (None, source)
        )
        self._take(folder, source)
        return folder

    def _take(self, folder: Path, source: Path) -> None:
        self._set_aside(folder)
        folder.mkdir(exist_ok=True)
        write_file(folder / SOURCE, _relative(source.resolve(), folder))

    def _set_aside(self, folder: Path) -> None:
        """The report is whole in one place or the other at every moment. Users' own files stay."""
        if not (names := _present(folder)):
            return
        number = max((int(kept.name) for kept in earlier(folder)), default=0) + 1
        place = self.root / EARLIER / folder.name / str(number)
        place.parent.mkdir(parents=True, exist_ok=True)
        if _is_only_ours(folder):
            folder.rename(place)
            return
        with self._draft() as draft:
            for name in (*names, SOURCE):
                if (folder / name).is_file():
                    shutil.copy2(folder / name, draft)
            draft.rename(place)
        for name in names:
            (folder / name).unlink()

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        """Two levels down, where `gnnguard verify` does not take what a killed run left for a report."""
        unfinished = self.root / ".gnnguard-unfinished"
        shutil.rmtree(unfinished, ignore_errors=True)
        try:
            (unfinished / "report").mkdir(parents=True)
            yield unfinished / "report"
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Workers, and runs side by side, move reports one at a time."""
        from filelock import FileLock

        with writing(self.root):
            self.root.mkdir(parents=True, exist_ok=True)
            with FileLock(self.root / ".gnnguard.lock"):
                yield


def earlier(folder: Path) -> list[Path]:
    """The reports that a folder held before, the latest first."""
    kept = (path for path in (folder.parent / EARLIER / folder.name).glob("*") if path.name.isdecimal())
    return sorted(kept, key=lambda path: -int(path.name))


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"reports cannot be written there ({error.strerror})"
        remedy = "Free some space, or name another folder with --gnnguard-reports."
        raise AuditError(folder, cause, remedy) from error


def write_file(path: Path, content: str | bytes) -> None:
    """A reader never sees a part of it."""
    write_atomically(
        path, content.encode(errors="replace") if isinstance(content, str) else content, private=False
    )


def _relative(source: Path, folder: Path) -> str:
    """So that a project can be moved or cloned with its reports."""
    return os.path.relpath(source, folder) if source.drive == folder.drive else str(source)


def _source_of(folder: Path) -> Path | None:
    """None for a folder that no file of today has a claim to."""
    if not (folder / SOURCE).is_file():
        return None
    source = (folder / (folder / SOURCE).read_text(encoding="utf-8")).resolve()
    return source if source.is_file() else None


def _present(folder: Path) -> list[str]:
    return [name for name in FILES if (folder / name).is_file()]


def _is_only_ours(folder: Path) -> bool:
    return not folder.is_symlink() and {path.name for path in folder.iterdir()} <= {*FILES, SOURCE}
