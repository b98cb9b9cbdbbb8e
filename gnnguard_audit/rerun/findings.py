"""Findings in the cache, each under the hash of all that it follows from."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gnnguard_audit.case.case import Case
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.evidence.parsing import record_of
from gnnguard_audit.evidence.store import Store
from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.evidence import Recording, StoredAnswers
from gnnguard_audit.findings.ownership import OwnershipFinding
from gnnguard_audit.findings.privacy import PrivacyFinding
from gnnguard_audit.findings.report import Report
from gnnguard_audit.ownership.record import serves
from gnnguard_audit.rerun import inputs
from gnnguard_audit.rerun.texts import exact_json
from gnnguard_audit.settings.spec import Spec
from gnnguard_audit.usercode.reads import Read, Reads, are_current


@dataclass(frozen=True)
class _Recorded:
    """A `Recording` of one suspect, as JSON can hold it."""

    terms: dict[str, Any]
    groups: dict[str, str]
    heard: StoredAnswers

    @property
    def pieces(self) -> list[str]:
        return [*self.groups.values(), self.heard.answers]


@dataclass(frozen=True)
class _Judged:
    finding: OwnershipFinding
    recorded: _Recorded | None


@dataclass(frozen=True)
class _Checked:
    check: Check
    privacy: PrivacyFinding


class KeptFindings:
    """The data, the target and the suspects are opened in every run, so no hash is ever taken on trust."""

    def __init__(self, case: Case, report: Report, spec: Spec, reads: Reads, store: Store | None) -> None:
        """`reads` grows as the owner's code is run in this process."""
        self._case, self._cache, self._reads, self._store = case, case.pool.cache, reads, store
        self._inputs = inputs.of_case(case, spec, report)
        self._fingerprint = spec.ownership.fingerprint
        self._erased = spec.privacy.erased if spec.privacy else None

    def verdict(self, suspect: str) -> tuple[OwnershipFinding, Recording | None] | None:
        """By the suspect's hash. The pieces of its recording are put in the store."""
        if (kept := self._read(_Judged, self._suspect_key(suspect))) is None:
            return None
        finding, recorded = kept.finding, kept.recorded
        if not (recorded and self._store):
            return finding, None
        for piece in recorded.pieces:
            if not self._store.has(piece):
                if (content := self._cache.read(piece)) is None:
                    return None
                self._store.put(content)
        heard = {(finding.suspect, finding.digest): recorded.heard}
        return finding, Recording(
            seed=self._case.seed, terms=recorded.terms, groups=recorded.groups, suspects=heard
        )

    def keep_verdict(self, suspect: str, finding: OwnershipFinding, recording: Recording | None) -> None:
        recorded = None
        if recording and self._store:
            heard = recording.suspects[finding.suspect, finding.digest]
            own = heard.facts["weights"]
            groups = {name: piece for name, piece in recording.groups.items() if serves(name, own)}
            recorded = _Recorded(dict(recording.terms), groups, heard)
            for piece in recorded.pieces:
                if not self._cache.has(piece):
                    self._cache.write(piece, self._store.get(piece))
        self._write(self._suspect_key(suspect), _Judged(finding, recorded))

    def check(self, names: tuple[str, ...]) -> tuple[Check, PrivacyFinding] | None:
        """The last of these privacy checks, and all that had been found once they were run in this order."""
        kept = self._read(_Checked, self._check_key(names))
        return (kept.check, kept.privacy) if kept else None

    def keep_check(self, names: tuple[str, ...], check: Check, privacy: PrivacyFinding) -> None:
        self._write(self._check_key(names), _Checked(check, privacy))

    def _suspect_key(self, suspect: str) -> str:
        # The fingerprint's file is looked at each time, since a verdict may have written it.
        return digest(self._inputs, "verdict", suspect, self._state(self._fingerprint), bool(self._store))

    def _check_key(self, names: tuple[str, ...]) -> str:
        return digest(self._inputs, "checks", names, self._state(self._erased))

    def _state(self, file: str | None) -> str | None:
        return file and Read("content", file).state(self._case.folder)

    def _read[Kept](self, kind: type[Kept], key: str) -> Kept | None:
        if (content := self._cache.read(key)) is not None:
            reads, kept = json.loads(content)
            if are_current({Read(*read): state for read, state in reads}, self._case.folder):
                with suppress(AuditError):
                    return record_of(kind, kept, self._cache.folder)
        return None

    def _write(self, key: str, kept: object) -> None:
        own = {read: state or read.state(self._case.folder) for read, state in self._reads.items()}
        self._cache.write(key, exact_json([[*own.items(), *self._case.pool.reads], kept]).encode())
