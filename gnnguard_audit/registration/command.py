"""The steps of `gnnguard register`. Each keeps its result, so a second run continues the first."""

import os
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.gitignore import refuse_tracked
from gnnguard_audit.evidence.keys import Key, load_private
from gnnguard_audit.evidence.parsing import read_small
from gnnguard_audit.findings.report import Report
from gnnguard_audit.findings.texts import without_seed
from gnnguard_audit.registration import authority, sealing, tokens, training
from gnnguard_audit.registration.commitment import commitment
from gnnguard_audit.registration.comparison import fixed_hashes, fixed_settings
from gnnguard_audit.registration.files import SPEC_SUFFIX, record_path, write_new
from gnnguard_audit.registration.record import PublicRecord, Statement, read_record
from gnnguard_audit.settings.evidence import Registering
from gnnguard_audit.settings.secrets_file import NAME, SecretsFile
from gnnguard_audit.settings.spec import Spec, read_spec

# Opens the audit of a spec by its name, held to any record, and returns what it says of its inputs.
Opener = Callable[[Spec, str], Report]
Say = Callable[[str], None]


def register(path: Path, asked: Registering, opener: Opener, say: Say) -> None:
    if not path.name.endswith(SPEC_SUFFIX):
        cause = f"its name does not end in {SPEC_SUFFIX}, so no audit would find it or its record"
        raise AuditError(path, cause, "Name a spec.")
    spec, name = read_spec(path, needs_tests=False), path.name.removesuffix(SPEC_SUFFIX)
    file = record_path(path.parent, name)
    # A wrong argument is named before any long work.
    key = load_private(asked.key) if asked.key else None
    reply = read_small(asked.tsa_reply, tokens.LARGEST) if asked.tsa_reply else None
    if asked.tsa:
        authority.check_address(asked.tsa)
    if os.path.lexists(file):
        record = read_record(file)
        if asked.train and not record.statement.trained:
            cause = "it exists already, and --train overwrites nothing"
            raise AuditError(file.name, cause, "Leave out --train, or train under another spec and `file`.")
        opener(spec, name)
        say(f"kept {file}: it exists already, and fits the files")
        record = sealing.sign(record, file, key) if key else record
    elif asked.tsa_reply:
        raise AuditError(file.name, "it is missing, so no reply can be for it", "Begin with --tsa-request.")
    else:
        _check_apart(spec, file)
        refuse_tracked(SecretsFile(path.parent).path)
        spec = _with_trained_target(spec, path.parent, asked, say) if asked.train else spec
        record = _write(opener(spec, name), spec.target.seed, asked.train, key, file)
        say(f"wrote {file}: it is public, so commit it or publish it")
        if SecretsFile(path.parent).path.exists():
            say(f"Back up {NAME}. No audit can use the record without it.")
    if asked.tsa:
        record = sealing.date_online(record, file, asked.tsa)
    elif asked.tsa_reply and reply is not None:
        record = sealing.date_from_reply(record, file, reply, asked.tsa_reply)
    elif asked.tsa_request:
        sealing.write_request(record, file, asked.tsa_request)
        say(f"wrote {asked.tsa_request}: send it to an authority, and give its answer as --tsa-reply")
    _describe(record, say)


def _check_apart(spec: Spec, file: Path) -> None:
    for name in spec.target.depends:
        if (file.parent.resolve() / file.name).is_relative_to((file.parent / name).resolve()):
            cause = f"{name!r} would hold the record, so writing it would change the recipe's hash"
            raise AuditError("target.depends", cause, "Name the files that the code needs.")


def _with_trained_target(spec: Spec, folder: Path, asked: Registering, say: Say) -> Spec:
    training.check_trainable(spec, folder)
    seed = training.secret_seed(spec.target, folder)
    say(f"training the target from a secret seed, which is kept in {NAME}")
    try:
        wrote = training.train_target(spec, seed, folder, asked.runtime)
    except AuditError as error:
        raise AuditError(*without_seed(error.args, seed)) from None
    path = folder / spec.target.file
    say(f"wrote {path}" if wrote else f"kept {path}: it is what that seed gives")
    return replace(spec, target=replace(spec.target, seed=seed))


def _write(report: Report, seed: int | None, trained: bool, key: Key | None, file: Path) -> PublicRecord:
    target = report.hashes["target"]
    statement = Statement(
        created=datetime.now(UTC).strftime(tokens.DATE),
        release=metadata.version("gnnguard-audit"),
        trained=trained,
        hashes=fixed_hashes(report.hashes),
        settings=fixed_settings(report.settings),
        audit_seed=report.settings["seed_hash"],
        owner_seed=None if seed is None else commitment(seed, SecretsFile(file.parent).salt(), target),
    )
    record = PublicRecord(statement=statement)
    record = record.signed(key) if key else record
    write_new(file, record.content())
    return record


def _describe(record: PublicRecord, say: Say) -> None:
    if record.statement.owner_seed is None:
        say("It commits to no seed of the owner's, so its audits can have no replay.")
    if record.signature:
        say(f"It is signed with the key {record.signature.public_key}.")
    if record.stamp:
        say(f"It is dated {record.stamp.date} by {record.stamp.authority!r}.")
        say("Check that now with `gnnguard verify`, and that authority's root certificate as --root.")
    else:
        say("It is NOT DATED by an authority, so it shows nobody else when it was made.")
        say("--tsa adds a date, and so does --tsa-reply with the authority's answer to a request.")
