"""Signing and dating a record, and `gnnguard verify` on it before any audit."""

import base64
import json
import socket
from datetime import UTC, datetime, timedelta

import pytest

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.registration import authority as asking
from gnnguard_audit.registration.record import read_record, record_from
from gnnguard_audit.registration.tokens import DATE, request_for
from tests.evidence_support import lines, verify
from tests.registration.authority import Authority, serving
from tests.registration.support import (
    RECORD,
    SECRETS,
    SPEC,
    TARGET,
    contents,
    edit,
    flipped,
    gnnguard,
    register,
    registered,
)


def test_a_record_that_was_dated_over_loopback_verifies(dated, first_undated, authority, owner_key):
    ran = verify(dated / SPEC, "--root", authority.root, "--key", f"{owner_key}.pub")
    assert (ran.status, lines(ran, "not checked")) == (0, {}), ran.output
    record = read_record(dated / RECORD)
    assert record.stamp.date in lines(ran, "ok")["record's date"]
    assert abs(
        datetime.strptime(record.stamp.date, DATE).replace(tzinfo=UTC) - datetime.now(UTC)
    ) < timedelta(hours=1)
    assert record.statement == read_record(first_undated / RECORD).statement


def test_a_record_is_dated_by_files(undated, tmp_path):
    authority = Authority(tmp_path, "rsa")
    for _ in range(2):
        registered(undated, "--tsa-request", "own.tsq")
    (undated / "own.tsr").write_bytes(authority.reply((undated / "own.tsq").read_bytes()))
    for _ in range(2):
        registered(undated, "--tsa-reply", "own.tsr")
    assert "record's date" in lines(verify(undated / RECORD, "--root", authority.root), "ok")


def test_a_date_is_ok_only_under_its_own_root(dated, first_undated, authority, tmp_path):
    assert "record's date" in lines(verify(dated / RECORD), "not checked")
    for record, root in (
        (dated, Authority(tmp_path).root),
        (dated, dated / "recipe.py"),
        (first_undated, authority.root),
    ):
        ran = verify(record / RECORD, "--root", root)
        assert (ran.status, "record's date" in lines(ran, "ok")) == (1, False), ran.output


def test_a_pinned_key_must_have_signed(first_dated, first_undated):
    for folder in (first_dated, first_undated):
        assert "record's signature" in lines(verify(folder / RECORD, "--record-key", "0" * 64), "FAILED")


@pytest.mark.parametrize("name", [TARGET, RECORD])
def test_one_changed_byte_fails_verify(dated, authority, name):
    (dated / name).write_bytes(flipped((dated / name).read_bytes(), -200))
    for given in (RECORD, SPEC):
        assert verify(dated / given, "--root", authority.root).status == 1


@pytest.mark.parametrize("fixture", ["undated", "dated"])
def test_every_byte_of_a_record_counts(request, fixture):
    path = request.getfixturevalue(fixture) / RECORD
    content = path.read_bytes()
    for place in range(len(content)):
        path.write_bytes(flipped(content, place))
        with pytest.raises(AuditError):
            read_record(path)


def test_every_byte_of_a_token_counts(first_dated):
    record = read_record(first_dated / RECORD)
    table, token = record.table(), record.token_bytes
    for place in range(len(token)):
        with pytest.raises(AuditError, match="altered"):
            record_from({**table, "token": base64.b64encode(flipped(token, place)).decode()}, RECORD)


def test_a_new_checksum_does_not_hide_another_date_or_signature(first_dated):
    record = read_record(first_dated / RECORD)
    year = record.token_bytes.index(record.stamp.date[:10].replace("-", "").encode()) + 3
    for place in (year, -1):
        with pytest.raises(AuditError, match="the authority's signature does not match"):
            record_from(record.dated(flipped(record.token_bytes, place)).table(), RECORD)
    with pytest.raises(AuditError, match="its signature does not match"):
        record_from(json.loads(record.content().replace(b'"trained": true', b'"trained": false')), RECORD)


def test_a_record_may_have_windows_line_endings(dated):
    record = read_record(dated / RECORD)
    (dated / RECORD).write_bytes(record.content().replace(b"\n", b"\r\n"))
    assert read_record(dated / RECORD) == record


def test_only_a_spec_has_its_code_run_and_neither_draws_a_seed(undated):
    (undated / SECRETS).unlink()
    ran = verify(undated / SPEC)
    assert ran.status == 0
    assert {"the audit's seed", "the owner's seed"} <= lines(ran, "not checked").keys()
    edit(undated / "recipe.py", "node_graph(120", "node_graph(121")
    assert "data, recipe and settings" in lines(verify(undated / RECORD), "not checked")
    assert "the data is not the registered one" in lines(verify(undated / SPEC), "FAILED")[SPEC]
    assert not (undated / SECRETS).exists()


def test_a_failing_authority_loses_nothing(undated, authority):
    before, message = contents(undated), read_record(undated / RECORD).dated_part
    answers = {
        "refused the request (HTTP 503)": lambda _: 503,
        "is a refusal": lambda query: authority.reply(query, digests="sha512"),
        "cannot be read": lambda _: b"<html>",
        "this record's hash": lambda _: authority.reply(request_for(b"other", nonce=True).as_bytes()),
        "this one's nonce": lambda _: authority.reply(request_for(message, nonce=True).as_bytes()),
        "was altered": lambda query: flipped(authority.reply(query), -1),
    }
    for expected, answer in answers.items():
        with serving(answer) as url:
            ran = register(undated, "--tsa", url)
        assert (ran.status, expected in ran.output) == (1, True), ran.output
    assert contents(undated) == before


def test_a_silent_or_absent_authority_leaves_a_new_record_to_be_dated_later(undated, authority, monkeypatch):
    (undated / RECORD).unlink()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as own, pytest.MonkeyPatch.context() as patch:
        patch.setattr(asking, "SECONDS", 0.1)
        own.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{own.getsockname()[1]}/"
        assert "cannot be reached" in register(undated, "--tsa", url).output
        own.listen()
        assert "did not answer in 0.1 seconds" in register(undated, "--tsa", url).output
    statement = read_record(undated / RECORD).statement
    with serving(authority.reply) as url:
        record = read_record(registered(undated, "--tsa", url) / RECORD)
    assert (record.statement, record.stamp.authority) == (statement, "CN=Test authority")


def test_a_date_a_signature_and_a_users_file_are_never_replaced(dated, first_undated, tmp_path):
    gnnguard(tmp_path, "keygen", "other.key")
    before = contents(dated) | contents(first_undated)
    for folder, arguments, expected in (
        (dated, ("--key", tmp_path / "other.key"), "signed already"),
        (dated, ("--tsa-request", "new.tsq"), "dated already"),
        (dated, ("--tsa-reply", "recipe.py"), "dated already"),
        (first_undated, ("--tsa-request", "recipe.py"), "is not this record's request"),
        (first_undated, ("--tsa", "recipe.py"), "not a plain web address"),
    ):
        ran = register(folder, *arguments)
        assert (ran.status, expected in ran.output) == (1, True), ran.output
    with serving(lambda _: 503) as url:
        registered(dated, "--tsa", url)
    assert contents(dated) | contents(first_undated) == before
