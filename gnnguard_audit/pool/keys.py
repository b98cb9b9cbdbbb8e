"""A result's key in the cache: the hash of its job, and of all that the owner's code read for it.

What the code reads is known only once it has run. So the cache also keeps, for each such job, the names of
those files and variables. They include all that were read for the jobs that it needs.
"""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.pool.cache import Cache
from gnnguard_audit.usercode.base import Code
from gnnguard_audit.usercode.reads import Read, Reads


class Keyed(Protocol):
    """A job, or other work whose result is cached."""

    @property
    def digest(self) -> str: ...

    def needs(self) -> Sequence[Keyed]: ...


class Keys:
    def __init__(self, cache: Cache, scope: str, remote: bool) -> None:
        self.cache, self.scope, self.remote = cache, scope, remote
        self.states: dict[tuple[Read, Path], str] = {}  # of all that any key has depended on so far
        self._names: dict[str, list[Read]] = {}

    def of(self, job: Keyed) -> str:
        if not (names := self._names_of(job)):
            return digest(self.scope, job.digest)
        folder = codes_in([job])[0].folder
        return digest(self.scope, job.digest, json.dumps([(n, self._state(n, folder)) for n in names]))

    def new(self, job: Keyed, reads: Reads) -> str:
        """For the result of a run that read these."""
        for read, seen in reads.items():
            self._check(codes_in([job])[0], read, seen)
        names = sorted({*reads, *(name for needed in job.needs() for name in self._names_of(needed))})
        if names != self._names_of(job):
            self.cache.write(self._index(job), json.dumps(names).encode())
            self._names[job.digest] = names
        return self.of(job)

    def _state(self, read: Read, folder: Path) -> str:
        """Each is looked at once, so that all the models of an audit follow from one state."""
        if (read, folder) not in self.states:
            self.states[read, folder] = read.state(folder)
        return self.states[read, folder]

    def _check(self, code: Code, read: Read, seen: str | None) -> None:
        # Outside the project, a cluster's machines have files of their own.
        if seen in (None, self._state(read, code.folder)) or (self.remote and Path(read.name).is_absolute()):
            return
        if not self.remote:
            raise AuditError(
                code, f"it reads {read}, which changed while the audit was running", "Run again."
            )
        remedy = "Name it under `depends`, which sends it to them."
        if read.kind == "variable":
            remedy = "Start the workers with this machine's value."
        raise AuditError(code, f"it reads {read}, which is not the same on the cluster's workers", remedy)

    def _names_of(self, job: Keyed) -> list[Read]:
        if job.digest not in self._names and (content := self.cache.read(self._index(job))):
            self._names[job.digest] = [Read(*name) for name in json.loads(content)]
        return self._names.get(job.digest, [])

    def _index(self, job: Keyed) -> str:
        return digest(self.scope, job.digest, "reads")


def codes_in(values: Iterable[object]) -> list[Code]:
    """The owner's code that these jobs hold, at any depth."""
    found: dict[Code, None] = {}
    seen, waiting = set(), list(values)
    for value in waiting:
        if isinstance(value, Code):
            found[value] = None
        elif isinstance(value, tuple | list):
            waiting += value
        elif dataclasses.is_dataclass(value) and id(value) not in seen:
            seen.add(id(value))
            waiting += [getattr(value, field.name) for field in dataclasses.fields(value)]
    return list(found)
