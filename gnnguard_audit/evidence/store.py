"""The auditor's folder of bundles.

Each group of tensors is set down once, as a piece, by whichever process first has it. At the end of the run
one process joins the pieces of each report into its bundle.
"""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.gitignore import private_folder
from gnnguard_audit.core.storage import file_digest
from gnnguard_audit.evidence.bundle import held_by, write_bundle
from gnnguard_audit.findings.evidence import BundleFile
from gnnguard_audit.findings.report import Report

SUFFIX, UNFINISHED = ".bundle", "unfinished-"


class Store:
    def __init__(self, folder: Path, run: str) -> None:
        """All the processes of a run give the same `run`."""
        self.folder, self.pieces = folder, folder / f"{UNFINISHED}{run}"

    def put(self, content: bytes) -> str:
        name = hashlib.sha256(content).hexdigest()
        with self._writing():
            if not self.has(name):
                self._draft(lambda file: file.write(content)).replace(self.pieces / name)
        return name

    def has(self, name: str) -> bool:
        return (self.pieces / name).exists()

    def get(self, name: str) -> bytes:
        with self._writing():
            return (self.pieces / name).read_bytes()

    def bundle(self, report: Report) -> BundleFile:
        """Named by its hash: no later run can take its place, and the same findings add no other.

        A whole audit's stands alone. That of a part borrows what another bundle here holds already.
        """
        assert report.recording is not None
        label = re.sub(r"[^A-Za-z0-9_-]", "_", report.name)[:60]

        def drafted(borrowed: dict[str, BundleFile]) -> tuple[Path, BundleFile]:
            draft = self._draft(lambda file: write_bundle(file, report, self.pieces, borrowed))
            sha256 = file_digest(draft)
            return draft, BundleFile(f"{label}-{sha256[:32]}{SUFFIX}", sha256)

        with self._writing():
            draft, made = drafted({})
            if (report.suspects_not_run or report.problem) and not (self.folder / made.name).exists():
                others = sorted(filter(Path.is_file, self.folder.glob(f"{label}-*{SUFFIX}")))
                draft, made = drafted(held_by(others, report.recording.groups))
            with draft.open("r+b") as file:  # it may replace the only copy of itself
                os.fsync(file.fileno())
            draft.replace(self.folder / made.name)
        return made

    def close(self) -> None:
        shutil.rmtree(self.pieces, ignore_errors=True)

    def _draft(self, write: Callable[[IO[bytes]], object]) -> Path:
        """A file that only its owner can read."""
        with tempfile.NamedTemporaryFile(dir=self.pieces, delete=False) as file:
            write(file)
        return Path(file.name)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            if not self.pieces.exists():
                private_folder(self.folder, f"*{SUFFIX}", f"{UNFINISHED}*/")
                self.pieces.mkdir(mode=0o700, exist_ok=True)
            yield
        except OSError as error:
            cause = f"the evidence cannot be written there ({error.strerror})"
            remedy = "Free some space, or name another folder with --gnnguard-evidence."
            raise AuditError(self.folder, cause, remedy) from error
