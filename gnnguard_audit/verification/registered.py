"""Checking the record of `gnnguard register`: in a report, or beside its spec."""

import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.storage import file_digest
from gnnguard_audit.evidence.parsing import ASK_AGAIN
from gnnguard_audit.findings.report import Claims, plain
from gnnguard_audit.registration import tokens
from gnnguard_audit.registration.comparison import differences, other_seeds
from gnnguard_audit.registration.files import RECORD_SUFFIX, SPEC_SUFFIX, record_path
from gnnguard_audit.registration.record import PublicRecord, read_record, record_from
from gnnguard_audit.settings.evidence import Verification
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.spec import Spec, read_spec
from gnnguard_audit.verification.results import Results

IN_REPORT, DATE, SIGNER = "registration", "record's date", "record's signature"
_WHOLE = "It is as it was written: it matches its checksum, and any signature and token."


def check_report(claims: Claims, asked: Verification, results: Results) -> None:
    if (stated := claims.registration) is None:
        if asked.root or asked.record_key:
            flag = "--root" if asked.root else "--record-key"
            results.add(IN_REPORT, False, f"The report has no record, so {flag} checked nothing.")
        return
    record = record_from(stated.get("record"), IN_REPORT)
    statement = record.statement
    found = differences(statement, claims.hashes, claims.settings) + other_seeds(statement, claims.settings)
    if stated != plain(record.registration):
        found.append("the date or the authority that it states is not the token's")
    if found:
        results.add(IN_REPORT, False, f"report.json does not fit its record: {'; '.join(found)}.")
    else:
        results.add(IN_REPORT, True, "The report's hashes and settings, and its seed, are the record's.")
    if statement.owner_seed:
        detail = "That it is the registered one takes the secrets file to check, with `gnnguard verify SPEC`."
        results.add("the owner's seed", None, detail)
    _check_seals(record, asked, results)


def check_terms(claims: Claims, terms: dict[str, Any], results: Results) -> None:
    """The verdicts take from a record only what the bundle's terms say of it."""
    stated = claims.registration
    registered = None if stated is None else plain(record_from(stated.get("record"), IN_REPORT).registered)
    if terms.get("registered") != registered:
        detail = "What the bundle's verdicts take from a record is not what the report's record says."
        results.add("registered terms", False, f"{detail} {ASK_AGAIN}")
    elif registered:
        results.add("registered terms", True, "What the verdicts take from the record is what it says.")


def verify_beside(path: Path, asked: Verification) -> Results:
    """`path` is a record or its spec. Only a spec has the owner's code run."""
    results, whole = Results(), path.name.endswith(SPEC_SUFFIX)
    name = path.name.removesuffix(SPEC_SUFFIX if whole else RECORD_SUFFIX)
    file, spec_file = record_path(path.parent, name), path.with_name(f"{name}{SPEC_SUFFIX}")
    with results.attempt():
        record = read_record(file)
        results.add(file.name, True, _WHOLE)
        _check_seals(record, asked, results)
        if not (whole or spec_file.exists()):
            results.add("files", None, f"{spec_file.name} is not beside the record, so none was compared.")
            return results
        spec = read_spec(spec_file, needs_tests=False)
        _check_seeds(record, spec, path.parent, results)
        _check_target(record, path.parent / spec.target.file, results)
        if whole:
            _check_inputs(record, spec, spec_file, asked.device, results)
        else:
            detail = f"`gnnguard verify {spec_file.name}` compares them, and runs the owner's code to do so."
            results.add("data, recipe and settings", None, detail)
    return results


def _check_seals(record: PublicRecord, asked: Verification, results: Results) -> None:
    with results.attempt():
        _check_signer(record, asked.record_key, results)
    with results.attempt():
        _check_date(record, asked.root, results)


def _check_signer(record: PublicRecord, pinned: str | None, results: Results) -> None:
    signer = record.signature.public_key if record.signature else None
    if pinned and signer != pinned:
        cause = f"it was made with another key: {signer}" if signer else "the record is NOT SIGNED"
        raise AuditError(SIGNER, f"{cause}, and a key was pinned", "Do not take this record for the owner's.")
    if pinned:
        results.add(SIGNER, True, f"Signed with the pinned key {signer}.")
    elif signer:
        detail = "Get the owner's from the owner, and give it as --record-key."
        results.add(SIGNER, None, f"It is valid, but its key is NOT PINNED: {signer}. {detail}")
    else:
        results.add(SIGNER, None, "The record is NOT SIGNED, so nothing shows who made it.")


def _check_date(record: PublicRecord, root: Path | None, results: Results) -> None:
    if (stamp := record.stamp) is None:
        detail = f"NO AUTHORITY dated it. {record.statement.created} is only what the owner's clock said."
        results.add(DATE, False if root else None, detail)
    elif root is None:
        detail = "Anyone can make a token. Give that authority's root certificate as --root."
        results.add(DATE, None, f"Its token says {stamp.date}, by {stamp.authority}. {detail}")
    else:
        try:
            tokens.check_against(tokens.load_roots(root), record.token_bytes, record.dated_part)
        except tokens.TokenError as error:
            remedy = "Check that --root has the authority's root, with any intermediate certificates."
            raise AuditError(DATE, f"the token {error}", remedy) from error
        results.add(DATE, True, f"It existed at {stamp.date}, says {stamp.authority}, under the given root.")


def _check_seeds(record: PublicRecord, spec: Spec, folder: Path, results: Results) -> None:
    from gnnguard_audit.registration.fit import seed_checks

    for check in seed_checks(record.statement, folder, spec.seed, spec.target.seed):
        results.add(check.name, check.fits, f"{check.detail.capitalize()}.")


def _check_target(record: PublicRecord, path: Path, results: Results) -> None:
    from gnnguard_audit.models.formats import format_of
    from gnnguard_audit.models.onnx.file import OnnxFile

    found = OnnxFile(path).digest if format_of(path) == "ONNX" else file_digest(path)
    if found != record.statement.hashes.get("target"):
        raise AuditError(path.name, "it is not the registered target", "Get the file that was registered.")
    results.add(path.name, True, "It has the record's hash.")


def _check_inputs(record: PublicRecord, spec: Spec, path: Path, device: str, results: Results) -> None:
    from gnnguard_audit.audit import Audit, Request

    # No hash that is compared here follows from the audit's seed, and with one given none is drawn.
    request = replace(Request.of(replace(spec, seed=0), path.name, path.parent.resolve()), record=None)
    with (
        tempfile.TemporaryDirectory(prefix="gnnguard-") as cache,
        closing(Audit(request, Runtime(cache=Path(cache), workers=1, device=device))) as audit,
    ):
        audit.open()
    if found := differences(record.statement, audit.report.hashes, audit.report.settings):
        results.add(path.name, False, f"It does not fit the record: {'; '.join(found)}.")
    else:
        results.add(path.name, True, "Its data, recipe and settings are the record's.")
