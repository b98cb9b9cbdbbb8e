"""What an audit keeps so that another party can check it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class StoredAnswers:
    """What is known of one suspect, and the name of the piece that holds its answers."""

    facts: Mapping[str, Any]
    answers: str


@dataclass(frozen=True, kw_only=True)
class Recording:
    """What goes into the bundle, and into no report. Tensors stand here as the names of their pieces in the
    store, so that this is small enough to pass between processes, and needs no torch."""

    seed: int = field(repr=False)
    terms: Mapping[str, Any]
    groups: Mapping[str, str]
    suspects: Mapping[tuple[str, str | None], StoredAnswers]  # by a finding's suspect and digest

    def merged(self, later: Recording) -> Recording:
        return replace(
            self,
            groups={**later.groups, **self.groups},
            suspects={**self.suspects, **later.suspects},
        )


@dataclass(frozen=True, kw_only=True)
class Registered:
    """What a verdict takes from a record that `gnnguard register` made, and that fits the audit."""

    dated: str | None = None  # by a time-stamping authority, in UTC
    trained: bool = False  # the command itself trained the target, from a seed that it drew


@dataclass(frozen=True, kw_only=True)
class Registration:
    """A record as a report holds it, with what its token says."""

    record: Mapping[str, Any]  # as in its file
    dated: str | None
    authority: str | None


@dataclass(frozen=True)
class BundleFile:
    name: str
    sha256: str


@dataclass(frozen=True, kw_only=True)
class Seal:
    bundle: BundleFile | None = None
    public_key: str | None = None  # of the auditor who signs the manifest, in hexadecimal
