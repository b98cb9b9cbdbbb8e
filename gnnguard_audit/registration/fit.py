"""Holding an audit to its spec's record."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.evidence.provenance import seed_hash
from gnnguard_audit.registration.commitment import commitment
from gnnguard_audit.registration.comparison import differences, other_seeds
from gnnguard_audit.registration.record import PublicRecord, Statement, read_record
from gnnguard_audit.settings.secrets_file import NAME, SecretsFile

_WITHOUT = "To register anew, or to audit without the record, copy the spec under another name."
_RESTORE = f"Restore {NAME} from its backup, and any `seed` that the spec had. {_WITHOUT}"


@dataclass(frozen=True)
class SeedCheck:
    name: str
    fits: bool | None  # None: what it needs is not at hand
    detail: str


def seed_checks(
    statement: Statement, folder: Path, spec_seed: int | None, owner_seed: int | None
) -> list[SeedCheck]:
    """It draws no seed and writes nothing."""
    secrets = SecretsFile(folder)
    audit_seed = secrets.kept_seed() if spec_seed is None else spec_seed
    audit = None if audit_seed is None else seed_hash(audit_seed) == statement.audit_seed
    checks = [_check("the audit's seed", audit)]
    if statement.owner_seed is None:
        given = "none" if owner_seed is None else "one"
        detail = f"the record commits to no seed of the owner's, and {given} is given"
        return [*checks, SeedCheck("the owner's seed", owner_seed is None, detail)]
    if owner_seed is None:
        return [*checks, _check("the owner's seed", None)]
    if (salt := secrets.kept_salt()) is None:
        return [*checks, SeedCheck("the owner's seed", None, "the salt of the owner's seed is missing")]
    made = commitment(owner_seed, salt, statement.hashes.get("target", ""))
    return [*checks, _check("the owner's seed", made == statement.owner_seed, ", with its salt,")]


def record_for(path: Path | None, spec_seed: int | None, owner_seed: int | None) -> PublicRecord | None:
    """The record, if there is one. Raises AuditError unless it is whole and the seeds are its own."""
    if path is None or not os.path.lexists(path):
        return None
    record = read_record(path)
    checks = seed_checks(record.statement, path.parent, spec_seed, owner_seed)
    if wrong := [check.detail for check in checks if not check.fits]:
        raise AuditError(path.name, f"the seeds do not fit it: {'; '.join(wrong)}", _RESTORE)
    return record


def check_fit(
    record: PublicRecord, path: Path, hashes: Mapping[str, str], settings: Mapping[str, Any]
) -> None:
    found = differences(record.statement, hashes, settings) + other_seeds(record.statement, settings)
    if not found:
        return
    remedy = "Restore what was registered."
    if any(hashes.get(name) != record.statement.hashes.get(name) for name in ("build", "train")):
        remedy += " A hash of code covers the names and bytes, with line endings, of all files that it needs."
    raise AuditError(path.name, f"the audit does not fit it: {'; '.join(found)}", f"{remedy} {_WITHOUT}")


def _check(name: str, fits: bool | None, aside: str = "") -> SeedCheck:
    words = {True: "is the registered one", False: "is not the registered one", None: "is missing"}
    return SeedCheck(name, fits, f"{name}{aside} {words[fits]}")
