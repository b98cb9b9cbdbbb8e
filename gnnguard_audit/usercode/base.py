"""A user's function, wherever it comes from."""

import errno
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

from gnnguard_audit.core.errors import AuditError, describe
from gnnguard_audit.usercode.confinement import confined, is_confined
from gnnguard_audit.usercode.reads import Reads, collecting, note
from gnnguard_audit.usercode.sources import source_of, version_of


@dataclass(frozen=True)
class Code(ABC):
    """A function of the user's. Calling it reports a failure by file and line."""

    digest: str
    label: str = field(compare=False)
    files: tuple[Path, ...] = field(compare=False)  # its sources, and all that travels with them
    folder: Path = field(compare=False)  # what its relative paths start from

    def __str__(self) -> str:
        return self.label

    @abstractmethod
    def active(self) -> AbstractContextManager[Callable[..., Any]]:
        """The function, for as long as its surroundings are in place."""

    @abstractmethod
    def anew(self) -> AbstractContextManager[None]:
        """For this long, what an earlier call did to the code's globals is gone."""

    @abstractmethod
    def moved(self, place: Callable[[Path], Path]) -> Code:
        """The same code, where `place` says that its files and its folder have been copied to."""

    def __call__(self, *arguments: Any) -> Any:
        """Confined, as `confined` says."""

        def call() -> Any:
            with self.active() as function:
                return function(*arguments)

        return self.confined(call)

    def any_result(self) -> Any:
        """What a call gives, for a caller to whom its random draws do not matter."""
        return self()

    def confined[T](self, work: Callable[[], T], *, view: bool = False, keep_data: bool = False) -> T:
        """Does work that runs this code, so that what it writes is its own and is dropped at the end."""

        def reported() -> T:
            with self.reporting():
                return work()

        if is_confined():
            return reported()
        remembered = self.remembered(view)
        note(dict.fromkeys(remembered))
        with collecting(remembered):
            return confined(self, reported, view=view, keep_data=keep_data)

    def check_version(self, version: str) -> None:
        if version_of(self.files) != version:
            cause = "its source, or a file that it depends on, changed while the audit was running"
            raise AuditError(self, cause, "Run again.")

    def remembered(self, anew: bool) -> Reads:
        """What earlier calls read, and this one may find in memory. `anew` says that it imports anew."""
        return {}

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except AuditError:
            raise
        except (Exception, SystemExit) as error:
            cause = f"it raised {describe(error)}{place_in(traceback.walk_tb(error.__traceback__))}"
            raise AuditError(self, cause, remedy_for(error, "Mend that code.")) from error


def place_in(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The last of these lines that is the user's own, as the end of a message."""
    places = [f" at {file.name}, line {line}" for f, line in frames if (file := source_of(f.f_globals))]
    return "".join(places[-1:])


def remedy_for(error: BaseException, usual: str) -> str:
    """What the code saves goes to the temporary folder, so a full one is no fault of the code's."""
    is_full = getattr(error, "errno", None) == errno.ENOSPC
    return "Free some space, or set TMPDIR." if is_full else usual
