"""Runs the owner's code so that it can change none of their files, and notes what it read.

Landlock binds one thread and all that it starts. So the code runs in a thread, which works in any process
and with a GPU, and needs no second import of torch.
"""

import functools
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path
from typing import Protocol

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.usercode import landlock
from gnnguard_audit.usercode.copies import Copies
from gnnguard_audit.usercode.denials import first_denied, first_missed
from gnnguard_audit.usercode.journal import Event, Journal
from gnnguard_audit.usercode.process import forking, replaced
from gnnguard_audit.usercode.reads import note, reads_in
from gnnguard_audit.usercode.redirection import DEVICES, redirected
from gnnguard_audit.usercode.scratch import Scratch
from gnnguard_audit.usercode.switches import switches_restored
from gnnguard_audit.usercode.threads import in_thread
from gnnguard_audit.usercode.variables import variables_watched
from gnnguard_audit.usercode.view import KeptView, remove

# PyG, multiprocessing and torch's compiler remember these for as long as the process lasts.
LASTING = ("*.py", "pymp-*", "torchinductor_*")
REMEDY = "Use torch, safetensors, NumPy or `open` for it, or a new file in the working folder."


class Confinable(Protocol):
    @property
    def folder(self) -> Path: ...

    @property
    def files(self) -> Sequence[Path]: ...


class _Cell:
    """A process's private folder, and the confined thread that starts the thread of each run."""

    def __init__(self, confining: bool) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="gnnguard-", ignore_cleanup_errors=True)
        self.folder = Path(self._folder.name).resolve()
        self.temporary = self.folder / "tmp"
        self.journal = Journal(self.folder / "journal")
        self.starter = ThreadPoolExecutor(1, "gnnguard-confined")
        self.copies = functools.lru_cache(maxsize=4)(functools.partial(Copies, store=self.folder))
        self.view = KeptView(self.new_root())
        if confining:
            from gnnguard_audit.usercode.system_calls import record

            self.starter.submit(landlock.write_only_in, [str(self.folder), *DEVICES]).result()
            record(self.journal, lambda function: self.starter.submit(function).result())

    def new_root(self) -> Path:
        """It is made when it is first needed."""
        return self.folder / os.urandom(6).hex()


_CELLS: dict[tuple[int, int], _Cell] = {}
_RUNS: list[Scratch] = []
_GUARDED: list[object] = []  # while there is one, somebody else keeps the copies


def _cell() -> _Cell:
    key = os.getpid(), landlock.version()
    if key not in _CELLS or not _CELLS[key].folder.exists():
        _CELLS[key] = _Cell(landlock.version() > 0)
    return _CELLS[key]


def is_confined() -> bool:
    return bool(_RUNS)


def view_of(path: Path) -> Path:
    """Where code finds the path now: in the run's view, if that holds it."""
    shown = _RUNS[-1].shown if _RUNS else None
    return _RUNS[-1].mirror(path) if shown and path.is_relative_to(shown) else path


def written(since: int) -> list[tuple[int, Path, Path]]:
    """The files that the run has written since then: each one's time, its real path, and where it lies."""
    with _cell().journal.hushed():
        return list(_RUNS[-1].written(since))


def real_text(text: str) -> str:
    """With the real paths in place of those in the run's view."""
    return text.replace(str(_RUNS[-1].root), "") if _RUNS else text


def confined[T](code: Confinable, work: Callable[[], T], *, view: bool = False, keep_data: bool = False) -> T:
    """Does the work, and drops what it wrote. A write that was denied raises AuditError, caught or not.

    With `view`, the working folder is a private one, in which compiled code and other programs can write
    too. With `keep_data`, the new files of a PyG data set are put in their real places.
    """
    if _RUNS:
        return work()
    with _space(code, view) as (cell, scratch), guarded(code):
        began = time.time_ns()
        if view:
            scratch.show(cell.view, code.folder, code.files)
        cell.journal.clear()
        with _surroundings(cell, scratch, scratch.mirror(code.folder) if view else Path.cwd()):
            outcome = in_thread(work, lambda thread: cell.starter.submit(thread.start).result())
        events = cell.journal.events()
        note(reads_in(events, scratch, code.folder, code.files, began))
        _check(code, events, scratch)
        result = outcome.result()
        if keep_data:
            _keep_data(scratch)
        return result


@contextmanager
def guarded(*codes: Confinable) -> Iterator[Callable[[], bool]]:
    """Where Landlock cannot guard the user's files, puts back at the end those that have changed.

    Gives a function that says whether all are unchanged.
    """
    exposed = [code for code in codes if not landlock.version() or str(code.folder).startswith(DEVICES)]
    kept = {} if _GUARDED else {code: _cell().copies(code.folder, tuple(code.files)) for code in exposed}
    with ExitStack() as stack:
        for code, copies in kept.items():
            copies.update()
            stack.callback(copies.put_back, code)
        _GUARDED.append(codes)
        stack.callback(_GUARDED.pop)
        yield lambda: not any(copies.changed() for copies in kept.values())


def leave_copies_to_parent() -> None:
    """For a worker, which could otherwise copy what another has just written."""
    _GUARDED.append(os.getppid())


@contextmanager
def _space(code: Confinable, view: bool) -> Iterator[tuple[_Cell, Scratch]]:
    try:
        cell = _cell()
        cell.temporary.mkdir(exist_ok=True)
    except OSError as error:
        cause = f"its private folder cannot be made in {tempfile.gettempdir()} ({error.strerror})"
        raise AuditError(code, cause, "Free some space, or set TMPDIR.") from error
    root = cell.view.root if view else cell.new_root()
    try:
        yield cell, Scratch(root)
    except Exception, KeyboardInterrupt:
        if view:  # the run may not have ended, and must not write into the next one's view
            cell.view = KeptView(cell.new_root())
        raise
    finally:
        if root == cell.view.root:
            cell.view.tidy()
        else:
            remove(root)
        for path in cell.temporary.iterdir():
            if not any(map(path.match, LASTING)):
                remove(path)


@contextmanager
def _surroundings(cell: _Cell, scratch: Scratch, folder: Path) -> Iterator[None]:
    with (
        switches_restored(),
        chdir(folder),
        forking(),
        replaced(tempfile, "tempdir", str(cell.temporary)),
        replaced(sys, "dont_write_bytecode", True),
    ):
        os.environ["TMPDIR"] = str(cell.temporary)
        _RUNS.append(scratch)
        try:
            with redirected(scratch, cell.journal, cell.folder), variables_watched(cell.journal):
                yield
        finally:
            _RUNS.pop()


def _check(code: Confinable, events: Sequence[Event], scratch: Scratch) -> None:
    if path := first_denied(events, scratch, code.folder):
        cause = f"it tried to change {path} in a way that cannot be kept private, and was denied"
        raise AuditError(code, cause, REMEDY)
    if path := first_missed(events, scratch):
        cause = f"it saved {path}, which is kept private, and then read it in a way that finds the real file"
        raise AuditError(code, cause, REMEDY)


def _keep_data(scratch: Scratch) -> None:
    """No other file is kept: a split that `load` drew and saved would pass for the owner's from then on."""
    made = list(scratch.made())
    # PyG marks each folder that it has processed. Some data sets have files of their own beside it.
    roots = {path.parents[1] for path in made if path.name == "pre_transform.pt"}
    new = {root for root in roots if not root.exists()}
    for path in made:
        within = [above for above in path.parents if any(map(above.parent.is_relative_to, roots))]
        if new.intersection(path.parents) or any(f.name.startswith(("raw", "processed")) for f in within):
            with suppress(OSError):  # the data is then processed at each run
                path.parent.mkdir(parents=True, exist_ok=True)
                draft = shutil.move(scratch.mirror(path), path.with_name(f".{path.name}.{os.getpid()}"))
                os.replace(draft, path)
