"""Adding a signature and a date to a record. Neither is ever replaced."""

from pathlib import Path

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.storage import write_atomically
from gnnguard_audit.evidence.keys import Key, public_text
from gnnguard_audit.registration import authority
from gnnguard_audit.registration.files import write_new
from gnnguard_audit.registration.record import PublicRecord, read_record
from gnnguard_audit.registration.tokens import TokenError, request_for, stamp_of


def sign(record: PublicRecord, path: Path, key: Key) -> PublicRecord:
    if record.signature:
        if record.signature.public_key == public_text(key):
            return record
        raise AuditError(path.name, "it is signed already, with another key", "Leave out --key.")
    if record.stamp:
        cause = "it is dated already, and its token would not hold for a signed record"
        raise AuditError(
            path.name, cause, "Leave out --key, or register a copy of the spec under another name."
        )
    return _replace(record, path, record.signed(key))


def date_online(record: PublicRecord, path: Path, url: str) -> PublicRecord:
    if record.stamp:
        return record
    request = request_for(record.dated_part, nonce=True)
    reply = authority.ask(url, request.as_bytes())
    return _date(record, path, reply, request.nonce, url, "Run the command again, or name another authority.")


def write_request(record: PublicRecord, path: Path, file: Path) -> None:
    """With no nonce, so that nothing has to be kept until the reply comes. The record's hash ties the two."""
    _check_undated(record, path, "--tsa-request")
    content = request_for(record.dated_part, nonce=False).as_bytes()
    if not file.exists():
        write_new(file, content)
    elif not (file.is_file() and file.stat().st_size == len(content) and file.read_bytes() == content):
        raise AuditError(file, "it exists, and is not this record's request", "Name another file.")


def date_from_reply(record: PublicRecord, path: Path, reply: bytes, file: Path) -> PublicRecord:
    if record.stamp and record.token_bytes == reply:
        return record
    _check_undated(record, path, "--tsa-reply")
    remedy = "Write a request with --tsa-request, after any --key, and give the authority's reply to that."
    return _date(record, path, reply, None, file, remedy)


def _check_undated(record: PublicRecord, path: Path, flag: str) -> None:
    if record.stamp:
        raise AuditError(path.name, f"it is dated already, {record.stamp.date}", f"Leave out {flag}.")


def _date(
    record: PublicRecord, path: Path, reply: bytes, nonce: int | None, source: object, remedy: str
) -> PublicRecord:
    try:
        stamp_of(reply, record.dated_part, nonce)
    except TokenError as error:
        raise AuditError(source, f"the reply {error}", f"{authority.UNDATED} {remedy}") from error
    return _replace(record, path, record.dated(reply))


def _replace(record: PublicRecord, path: Path, new: PublicRecord) -> PublicRecord:
    if read_record(path) != record:
        raise AuditError(path.name, "it changed while the command was running", "Run the command again.")
    write_atomically(path.resolve(), new.content(), private=False)
    return new
