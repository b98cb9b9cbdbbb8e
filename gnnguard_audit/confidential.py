"""Which of the files that an audit's settings name are secret."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from gnnguard_audit.case.loading import ANSWERS
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.files import reading
from gnnguard_audit.core.gitignore import CACHE_ENTRIES, DRAFT, ignore_file, private_folder, refuse_tracked
from gnnguard_audit.ownership.fingerprint.file import KIND
from gnnguard_audit.settings.secrets_file import SecretsFile
from gnnguard_audit.settings.sources import SuspectSource
from gnnguard_audit.settings.spec import Asked

_QUERY = r"[0-9a-f]{24}[\w-]*/"  # the name of an array in a file of queries


def keep_out_of_git(folder: Path, asked: Asked, suspects: Sequence[SuspectSource], cache: Path) -> None:
    """Before any of them is written, and whichever of the audit's tests are run."""
    rewritten = [
        *_scores(folder, asked),
        *_ours(folder, [suspect.queries for suspect in suspects], _QUERY),
    ]
    written_once = [
        *_ours(folder, [asked.ownership.fingerprint], KIND),
        *_ours(folder, [suspect.answers for suspect in suspects if suspect.queries], ""),
    ]
    kept = [cache, folder / ANSWERS, *(folder / s.answers for s in suspects if s.service and s.answers)]
    try:
        SecretsFile(folder).protect()
        for file in (*rewritten, *written_once):
            ignore_file(file, DRAFT)
        for path in filter(Path.is_dir, kept):  # a new one gets its rules when it is made
            private_folder(path, *CACHE_ENTRIES)
    except OSError as error:
        cause = f"it cannot be written ({error.strerror}), so a secret file cannot be kept out of git"
        raise AuditError(error.filename or folder, cause, "Make it writable, or name another.") from error
    for file in rewritten:
        refuse_tracked(file)


def sent_queries(folder: Path, suspects: Sequence[SuspectSource]) -> list[Path]:
    return [file for file in _ours(folder, [s.queries for s in suspects], _QUERY) if file.exists()]


def _scores(folder: Path, asked: Asked) -> Iterator[Path]:
    if asked.privacy and asked.privacy.scores:
        from gnnguard_audit.privacy import scores_file  # with pandas and scikit-learn, which take a second

        yield from _ours(folder, [asked.privacy.scores], scores_file.MARK)


def _ours(folder: Path, names: Sequence[str | None], mark: str) -> Iterator[Path]:
    """A user's file that was named by mistake lacks the mark. It is refused later, and stays in git."""
    for path in (folder / name for name in names if name):
        if not path.exists():
            yield path
        elif path.is_file():
            with reading(path, "a file", "Check its permissions."), path.open("rb") as file:
                head = file.read(100_000)
            if re.search(mark.encode(), head):
                yield path
