"""Audits of a registered spec, and `gnnguard verify` on their reports."""

import shutil
import tomllib
from dataclasses import replace

import pytest

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.findings.evidence import Registered
from gnnguard_audit.registration.comparison import differences
from gnnguard_audit.registration.record import read_record
from gnnguard_audit.report.writing import ownership_page
from tests import made_up
from tests.evidence_support import change_bundle, change_report, golden, lines, seal, verify
from tests.projects import SECRET_SEED, report_of, run_pytest, verdicts_of
from tests.registration.support import (
    ARCHITECTURE,
    COPY,
    OWN_CODE,
    RECORD,
    SECRETS,
    SPEC,
    TARGET,
    edit,
    flipped,
    opened,
    project,
    register,
    registered,
)


@pytest.fixture(scope="module")
def audited(first_dated, tmp_path_factory):
    folder = shutil.copytree(first_dated, tmp_path_factory.mktemp("audited") / "renamed")
    (folder / SPEC).write_text((folder / SPEC).read_text() + COPY)
    ran = run_pytest(folder, *SECRET_SEED)
    assert verdicts_of(folder, "own") == {"copy": "derived"}, ran.output
    return folder


def test_a_report_holds_the_record_shows_its_date_and_verifies(audited, authority, owner_key):
    record = read_record(audited / RECORD)
    assert report_of(audited, "own")["registration"]["record"] == record.table()
    page = (audited / "reports/own/ownership.html").read_text()
    assert f"Registered {record.stamp.date}</b>, by the token of a time-stamping authority" in page
    ran = verify(audited / "reports", "--root", authority.root, "--record-key", f"{owner_key}.pub")
    assert ran.status == 0, ran.output
    assert {"registration", "registered terms", "record's date", "record's signature"} <= lines(
        ran, "ok"
    ).keys()
    assert "record's date" in lines(verify(audited / "reports"), "not checked")


def test_no_report_holds_a_seed_or_the_salt(audited):
    kept = tomllib.loads((audited / SECRETS).read_text())
    texts = "".join(path.read_text() for path in audited.glob("reports/own/*"))
    assert not [s for s in (kept["seed"], kept["salt"], kept["targets"][TARGET]["seed"]) if str(s) in texts]


def test_a_page_says_that_an_undated_record_has_only_the_owners_clock(first_undated):
    report = made_up.report(registration=read_record(first_undated / RECORD).registration)
    assert "no authority dated the record" in ownership_page(report)
    assert "by the owner's own clock only" in ownership_page(report)


@pytest.mark.parametrize(
    ("change", "check"),
    [
        (lambda table: table["hashes"].update(target="0" * 64), "registration"),
        (lambda table: table["settings"]["ownership"].update(alpha=0.2), "registration"),
        (lambda table: table["settings"].update(seed_hash="0" * 64), "registration"),
        (lambda table: table["settings"]["target"].update(seed_given=False), "registration"),
        (lambda table: table["registration"].update(dated="2001-01-01 00:00:00 UTC"), "registration"),
        (lambda table: table["registration"]["record"].update(signature=None), "registration"),
        (lambda table: table["registration"].update(record=[]), "registration"),
    ],
)
def test_a_resealed_report_must_fit_its_record(audited, tmp_path, change, check):
    report = shutil.copytree(audited / "reports/own", tmp_path / "own")
    change_report(report, change)
    seal(report, None)
    assert check in lines(verify(report), "FAILED")


@pytest.mark.parametrize("side", ["bundle", "report"])
def test_the_verdicts_terms_must_be_the_records(audited, tmp_path, side):
    report = shutil.copytree(audited / "reports/own", tmp_path / "own")
    bundle = shutil.copyfile(next(audited.glob("gnnguard-evidence/*.bundle")), tmp_path / "own.bundle")
    if side == "bundle":
        change_bundle(bundle, "bundle.json", lambda index: index["terms"]["registered"].update(dated="2001"))
    else:
        change_report(report, lambda table: table.pop("registration"))
    seal(report, bundle)
    assert "registered terms" in lines(verify(report, "--bundle", bundle), "FAILED")


def test_a_root_fails_a_report_that_has_no_record(tmp_path_factory, authority):
    report = next(golden(tmp_path_factory).glob("**/report.json")).parent
    assert "registration" in lines(verify(report, "--root", authority.root), "FAILED")


def test_suspects_limits_and_stated_defaults_may_be_added(undated):
    service = '[[suspects]]\nname = "api"\nservice = "client.py:ask"\n[privacy]\nmax_auc = 0.6\n'
    edit(undated / SPEC, "steps = 2\n", f'steps = 2\nprobe_data = "real"\nfingerprint = "kept"\n{service}')
    with opened(undated) as case:
        assert case.target.registered == Registered(dated=None, trained=True)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        (SPEC, "alpha = 0.1", "alpha = 0.2", "`ownership.alpha` is 0.2, and was registered as 0.1"),
        (SPEC, "epochs = 8", "epochs = 9", "`target.train.epochs` is 9"),
        (SPEC, "[target]", "[target]\nfrom_scratch = true", "`target.from_scratch` is true"),
        (SPEC, "[target]", "[target]\nseed = 2093417785", "the owner's seed, with its salt, is not"),
        (SPEC, "[data]", "seed = 7\n[data]", "the audit's seed is not the registered one"),
        (SECRETS, "salt =", "# salt =", "the salt of the owner's seed is missing"),
        ("recipe.py", "node_graph(120", "node_graph(121", "the data is not the registered one"),
        (RECORD, '"token": "MI', '"token": "MJ', "was altered"),
        (RECORD, '"value": "', '"value": "00', "its signature does not match"),
    ],
)
def test_an_audit_names_what_does_not_fit(dated, name, old, new, message):
    edit(dated / name, old, new)
    with pytest.raises(AuditError, match=message), opened(dated):
        pass


def test_a_changed_target_stops_both_the_audit_and_the_command(undated):
    (undated / TARGET).write_bytes(flipped((undated / TARGET).read_bytes(), -4))
    (undated / SPEC).write_text((undated / SPEC).read_text() + COPY)
    for ran in (register(undated), run_pytest(undated, *SECRET_SEED)):
        assert (ran.status, "the target's file is not the registered one" in ran.output) == (1, True)
    assert verdicts_of(undated, "own") == {"copy": "inconclusive"}


def test_the_files_that_the_code_depends_on_are_fixed(tmp_path):
    (project(tmp_path, f'{OWN_CODE}depends = ["rates.txt"]\n') / "rates.txt").write_text("0.05")
    (registered(tmp_path, "--train") / "rates.txt").write_text("0.06")
    with pytest.raises(AuditError, match="the code of `train` is not"), opened(tmp_path):
        pass


def test_no_seed_is_drawn_in_place_of_a_missing_one(undated):
    (undated / SECRETS).unlink()
    with pytest.raises(AuditError, match=f"seed is missing. Restore {SECRETS}"), opened(undated):
        pass
    assert not (undated / SECRETS).exists()


def test_a_target_with_no_recipe_and_no_seed_is_registered(first_undated, tmp_path):
    shutil.copytree(first_undated / "models", project(tmp_path, ARCHITECTURE) / "models")
    with opened(registered(tmp_path)) as case:
        assert case.target.registered == Registered(dated=None, trained=False)
    edit(tmp_path / SPEC, "[target]", "[target]\nseed = 2093417785")
    with pytest.raises(AuditError, match="commits to no seed"), opened(tmp_path):
        pass


def test_a_setting_of_a_later_release_fits_at_its_default(audited):
    statement, report = read_record(audited / RECORD).statement, report_of(audited, "own")
    later = ("ownership.update", "target.from_scratch", "target.train.keep")
    assert set(later) < statement.settings.keys()
    earlier = replace(statement, settings={k: v for k, v in statement.settings.items() if k not in later})
    report["settings"]["ownership"]["screening"] = True
    assert differences(earlier, report["hashes"], report["settings"]) == []
    report["settings"]["ownership"]["update"] = "edges"
    assert differences(earlier, report["hashes"], report["settings"]) == [
        '`ownership.update` is "edges", and was registered as "both"'
    ]


def test_a_registered_spec_with_no_suspect_yet_is_skipped(first_dated, tmp_path):
    ran = run_pytest(shutil.copytree(first_dated, tmp_path / "waiting"))
    assert (ran.status, "has no suspect yet" in ran.output) == (0, True), ran.output
