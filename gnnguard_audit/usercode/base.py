"""A user's function, wherever it comes from."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gnnguard_audit.errors import AuditError, describe
from gnnguard_audit.usercode.sources import is_local


@dataclass(frozen=True)
class Code(ABC):
    """A function of the user's. Calling it reports a failure by file and line."""

    digest: str
    label: str = field(compare=False)
    files: tuple[Path, ...] = field(compare=False)  # all that it is known to read

    def __str__(self) -> str:
        return self.label

    @abstractmethod
    def active(self) -> AbstractContextManager[Callable[..., Any]]:
        """The function, for as long as its surroundings are in place."""

    def __call__(self, *arguments: Any) -> Any:
        with self.reporting(), self.active() as function:
            return function(*arguments)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except AuditError:
            raise
        except (Exception, SystemExit) as error:
            frames = [f for f in traceback.extract_tb(error.__traceback__) if is_local(f.filename)]
            at = f" at {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""
            raise AuditError(self, f"it raised {describe(error)}{at}", "Mend that code.") from error
