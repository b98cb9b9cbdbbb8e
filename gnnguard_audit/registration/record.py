"""A record and its file: a statement, the owner's signature of it, and an authority's token for both."""

import base64
import hashlib
import json
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.evidence.keys import Key, is_signed, public_text
from gnnguard_audit.evidence.parsing import read_small, record_of
from gnnguard_audit.findings.evidence import Registered, Registration
from gnnguard_audit.registration.tokens import Stamp, TokenError, stamp_of

KIND, FORMAT = "gnnguard-record", 1
LARGEST = 1_000_000
RESTORE = "Restore it from a copy, as `gnnguard register` wrote it."
Value = bool | int | float | str | None


@dataclass(frozen=True, kw_only=True)
class Statement:
    created: str  # by the owner's own clock
    release: str  # of gnnguard-audit
    trained: bool  # by the command itself, from a seed that it drew
    hashes: dict[str, str]
    settings: dict[str, Value | list[Value]]  # by dotted names
    audit_seed: str  # a report's `seed_hash`
    owner_seed: str | None  # a salted commitment


@dataclass(frozen=True)
class Signature:
    public_key: str
    value: str


@dataclass(frozen=True, kw_only=True)
class PublicRecord:
    statement: Statement
    signature: Signature | None = None
    token: str | None = None  # in base64

    def signed(self, key: Key) -> PublicRecord:
        value = key.sign(self.signed_part).hex()
        return replace(self, signature=Signature(public_text(key), value))

    def dated(self, token: bytes) -> PublicRecord:
        return replace(self, token=base64.b64encode(token).decode())

    @property
    def signed_part(self) -> bytes:
        return _canonical(self._part("statement"))

    @property
    def dated_part(self) -> bytes:
        """With the signature, so that nobody can put another in its place and keep the date."""
        return _canonical(self._part("statement", "signature"))

    @property
    def token_bytes(self) -> bytes:
        try:
            return base64.b64decode(self.token or "", validate=True)
        except ValueError:
            raise TokenError("is not base64") from None

    @cached_property
    def stamp(self) -> Stamp | None:
        return None if self.token is None else stamp_of(self.token_bytes, self.dated_part)

    @property
    def registered(self) -> Registered:
        return Registered(dated=self.stamp.date if self.stamp else None, trained=self.statement.trained)

    @property
    def registration(self) -> Registration:
        authority = self.stamp.authority if self.stamp else None
        return Registration(record=self.table(), dated=self.registered.dated, authority=authority)

    def table(self) -> dict[str, Any]:
        """The checksum also covers those bytes of a token that its authority does not sign."""
        table = self._part("statement", "signature", "token")
        return {**table, "checksum": hashlib.sha256(_canonical(table)).hexdigest()}

    def content(self) -> bytes:
        return json.dumps(self.table(), indent=2).encode() + b"\n"

    def _part(self, *names: str) -> dict[str, Any]:
        own = asdict(self)
        return {"kind": KIND, "format": FORMAT, **{name: own[name] for name in names}}


def read_record(path: Path) -> PublicRecord:
    """Raises AuditError if any byte was altered. Git may have changed all the line endings."""
    content = read_small(path, LARGEST)
    try:
        table = json.loads(content)
    except ValueError, RecursionError:
        raise AuditError(path.name, "it was altered, or is no record: it is not JSON", RESTORE) from None
    record = record_from(table, path.name)
    if content not in (record.content(), record.content().replace(b"\n", b"\r\n")):
        raise AuditError(path.name, "it was altered: it is not laid out as it was written", RESTORE)
    return record


def record_from(table: Any, where: str) -> PublicRecord:
    """With its checksum, signature and token checked. Who made the last two is not checked here."""
    if not isinstance(table, dict) or table.get("kind") != KIND:
        raise AuditError(where, "it was altered, or is no record", RESTORE)
    if table.get("format") != FORMAT:
        cause = f"it was altered, or is of a later format than {FORMAT}, which this release reads"
        raise AuditError(where, cause, "Upgrade gnnguard-audit, or restore the record from a copy.")
    record = record_of(PublicRecord, table, where, RESTORE)
    if record.signature and not _is_signed(record, record.signature):
        raise AuditError(where, "it was altered: its signature does not match it", RESTORE)
    try:
        _ = record.stamp
    except TokenError as error:
        raise AuditError(where, f"it or its token was altered: the token {error}", RESTORE) from error
    if _canonical(record.table()) != _canonical(table):
        raise AuditError(where, "it was altered: it does not match its own checksum", RESTORE)
    return record


def _is_signed(record: PublicRecord, signature: Signature) -> bool:
    try:
        return is_signed(record.signed_part, bytes.fromhex(signature.value), signature.public_key)
    except ValueError:
        return False


def _canonical(table: dict[str, Any]) -> bytes:
    return json.dumps(table, sort_keys=True, separators=(",", ":")).encode()
