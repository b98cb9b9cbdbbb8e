"""A user's function, wherever it comes from."""

import re
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gnnguard_audit.errors import AuditError, describe
from gnnguard_audit.usercode.scratch import scratch
from gnnguard_audit.usercode.sources import SETTINGS, read, source_of

# Signs that code may read above its folder.
UPWARDS = re.compile(rb"""[/"'\s]\.\.[/"'\\]|\.parent|pardir|dirname""")


@dataclass(frozen=True)
class Code(ABC):
    """A function of the user's. Calling it reports a failure by file and line."""

    digest: str
    label: str = field(compare=False)
    files: tuple[Path, ...] = field(compare=False)  # all that it is known to read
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
    def moved(self, place: Callable[[Path], Path]) -> "Code":
        """The same code, where `place` says that its files and its folder have been copied to."""

    def __call__(self, *arguments: Any) -> Any:
        with self.reporting(), self.active() as function:
            return function(*arguments)

    def in_scratch(self) -> AbstractContextManager[None]:
        """For this long, what the code writes is its own, and is dropped at the end."""
        texts = (read(file) for file in self.files if file.suffix in (".py", *SETTINGS))
        return scratch(self.folder, any(map(UPWARDS.search, texts)))

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except AuditError:
            raise
        except (Exception, SystemExit) as error:
            places = [
                f" at {file.name}, line {line}"
                for frame, line in traceback.walk_tb(error.__traceback__)
                if (file := source_of(frame.f_globals))
            ]
            cause = f"it raised {describe(error)}{''.join(places[-1:])}"
            raise AuditError(self, cause, "Mend that code.") from error
