"""What a verification found."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from gnnguard_audit.core.errors import AuditError

_WORDS = {True: "ok", False: "FAILED", None: "not checked"}


@dataclass(frozen=True)
class Outcome:
    name: str
    passed: bool | None
    detail: str


@dataclass
class Results:
    checks: list[Outcome] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # they have no part in the exit status

    @property
    def failures(self) -> list[Outcome]:
        return [check for check in self.checks if check.passed is False]

    def add(self, name: str, passed: bool | None, detail: str) -> None:
        self.checks.append(Outcome(name, passed, detail))

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """What stops one step is a failure, and the other steps are still taken."""
        try:
            yield
        except AuditError as error:
            cause = error.cause.rstrip(".")
            self.add(error.where, False, f"{cause[:1].upper()}{cause[1:]}. {error.remedy}")

    def text(self, title: str) -> str:
        failed, left = len(self.failures), sum(check.passed is None for check in self.checks)
        if failed:
            end = f"Verification FAILED: {failed} of its checks did not pass."
        else:
            end = "No difference was found" + (", but not all could be checked." if left else ".")
        lines = [title, *(f"  {_WORDS[c.passed]:11}  {c.name}: {c.detail}" for c in self.checks)]
        lines += [*(f"Note: {note}" for note in self.notes), end]
        # Names come from the files, and must not move the cursor or begin a line of their own.
        return "\n".join("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)
