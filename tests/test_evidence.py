"""A real audit's report and bundle, checked as the other side would check them."""

import hashlib
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from gnnguard_audit.core import heads
from gnnguard_audit.evidence import keys
from gnnguard_audit.evidence.manifest import parse_manifest
from gnnguard_audit.findings.evidence import BundleFile
from gnnguard_audit.findings.report import plain
from gnnguard_audit.verification import scoring
from tests.evidence_support import change_bundle, change_report, lines, seal, verify
from tests.projects import Ran, report_of, verdicts_of
from tests.signed_project import AUDIT_SEED, PINNED, REPORT, bundles
from tests.signed_project import first as first
from tests.signed_project import project as project
from tests.test_plugin import SEED


def reseal(key="auditor.key"):
    seal(REPORT, bundles()[0], key and keys.load_private(Path(key)))


def edit_report(change):
    change_report(REPORT, change)
    reseal()


def edit_bundle(member, change):
    change_bundle(bundles()[0], member, change)
    reseal()


def test_verdicts_are_recomputed_with_no_model_data_or_code(project):
    kept = {"reports", "gnnguard-evidence", "auditor.key.pub"}
    for path in (path for path in project.iterdir() if path.name not in kept):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    (project / "owner.py").write_text("open('imported', 'w')")
    # Other kernels than the audit's, and so another machine's rounding.
    environment = {**os.environ, "ATEN_CPU_CAPABILITY": "default", "MKL_CBWR": "COMPATIBLE"}
    command = [sys.executable, "-m", "gnnguard_audit", "verify", *PINNED]
    done = subprocess.run(command, env=environment, text=True, capture_output=True)
    ran = Ran(done.returncode, done.stdout + done.stderr)
    assert ran.status == 0, ran.output
    passed, p_value = lines(ran, "ok"), report_of(project, "case")["ownership"][0]["p_value"]
    assert passed["suspect thief"] == f"derived (p = {p_value:.3g}), recomputed from the bundle."
    assert passed["suspect rival"].startswith(verdicts_of(project, "case")["rival"])
    assert "pinned key" in passed["signature"]
    assert lines(ran, "not checked").keys() == {"suspect lost", "weights", "twins"}
    assert not (project / "imported").exists()


def test_the_bundle_is_private_and_the_reports_hold_no_secret(project):
    (bundle,) = bundles()
    assert {path.name for path in bundle.parent.iterdir()} == {bundle.name, ".gitignore"}
    assert (bundle.stat().st_mode & 0o777, bundle.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    subprocess.run(["git", "init", "-q"], check=True)
    assert b"gnnguard-evidence" not in subprocess.check_output(["git", "status", "--short", "-uall"])
    shared = b"".join(path.read_bytes() for path in Path("reports").rglob("*") if path.is_file())
    assert AUDIT_SEED.encode() not in shared
    assert AUDIT_SEED.encode() in bundle.read_bytes()
    assert SEED.encode() not in shared + bundle.read_bytes()
    report = report_of(project, "case")
    assert (
        report["settings"]["seed_hash"] == hashlib.sha256(f"gnnguard seed {AUDIT_SEED}".encode()).hexdigest()
    )
    assert [list(entry["code"]) for entry in report["ownership"]] == [[], ["preprocess"], []]
    page = (REPORT / "ownership.html").read_text()
    for text in (bundle.name, keys.load_public("auditor.key.pub"), "May the other side have them?"):
        assert text in page


def test_one_altered_byte_of_any_file_is_named(project):
    files = [*REPORT.iterdir(), *bundles()]
    assert len(files) == 6
    for path in files:
        whole = path.read_bytes()
        place = len(whole) // 2
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        ran = verify(*PINNED)
        failed = {name for name in lines(ran, "FAILED") if not name.startswith("suspect")}
        assert (ran.status, failed) == (1, {path.name}), ran.output
        path.write_bytes(whole)


@pytest.mark.parametrize("name", ["report.json", "ownership.html", "manifest.json", "manifest.sig"])
def test_a_missing_file_is_named(project, name):
    (REPORT / name).unlink()
    ran = verify(REPORT)
    assert (ran.status, list(lines(ran, "FAILED"))) == (1, [name])
    assert "missing" in lines(ran, "FAILED")[name]


def test_an_added_file_is_named_and_cannot_write_to_the_terminal(project):
    for name in ("privacy.html", "x\x1b[2J\n  ok  y", ".DS_Store"):
        (REPORT / name).touch()
    ran = verify()
    assert (ran.status, lines(ran, "FAILED").keys()) == (1, {"privacy.html", r"x\x1b[2J\n  ok  y"})
    assert "No manifest covers index.html" in ran.output


def test_a_mailed_copy_is_checked_as_far_as_it_goes(project, tmp_path, monkeypatch):
    bundle, pin = bundles()[0].resolve(), keys.load_public("auditor.key.pub").upper()
    shutil.copytree(REPORT, tmp_path / "mail/received", ignore=shutil.ignore_patterns(".*"))
    monkeypatch.chdir(tmp_path / "mail")
    ran = verify("received/report.json", "--key", pin)
    assert ran.status == 0
    assert "Without the bundle it cannot be recomputed" in lines(ran, "not checked")["suspect thief"]
    assert "not all could be checked" in ran.output
    assert verify("received", "--bundle", "absent").status == 1
    shutil.copyfile(bundle, "renamed.zip")
    assert "suspect thief" in lines(verify("received", "--bundle", "renamed.zip"), "ok")
    Path("renamed.zip").write_bytes(bundle.read_bytes()[:-1000])
    assert "cut short" in lines(verify("received", "--bundle", "renamed.zip"), "FAILED")["renamed.zip"]


@pytest.mark.parametrize(
    ("key", "unpinned", "pinned"),
    [(None, "NOT SIGNED", "stripped"), ("other.key", "NOT PINNED", "another key")],
)
def test_a_pinned_key_exposes_a_stripped_or_replaced_signature(project, key, unpinned, pinned):
    keys.generate(Path("other.key"))
    reseal(key)
    ran = verify(REPORT)
    assert ran.status == 0
    assert unpinned in lines(ran, "not checked")["signature"]
    ran = verify(*PINNED)
    assert ran.status == 1
    assert pinned in lines(ran, "FAILED")["signature"]


@pytest.mark.parametrize(
    ("change", "name", "detail"),
    [
        (lambda r: r["ownership"][0].update(verdict="no-evidence"), "suspect thief", "verdict is"),
        (lambda r: r["ownership"][0].update(p_value=0.1 - 1e-9), "suspect thief", "p_value is"),
        (lambda r: r["ownership"][1].update(cause="other"), "suspect rival", "cause is"),
        (lambda r: r["ownership"][1]["conditions"][0].update(code="other"), "suspect rival", "code is"),
        (lambda r: r["ownership"][1]["conditions"][0].update(passed=None), "suspect rival", "passed is"),
        (lambda r: r["ownership"][1]["lineup"].update(target_score=9.0), "suspect rival", "target_score"),
        (lambda r: r["ownership"][1].update(digest="0" * 64), "suspect rival", "leaves it out"),
        (lambda r: r["ownership"].pop(1), "suspect rival", "leaves it out"),
        (lambda r: r["ownership"][2].update(verdict="no-evidence"), "suspect lost", "none of its answers"),
        (lambda r: r["hashes"].update(target="0" * 64), "record", "hashes.target"),
        (lambda r: r["ownership"].append({"suspect": []}), "report.json", "not valid"),
    ],
)
def test_a_signed_report_that_its_bundle_does_not_bear_out_fails(project, change, name, detail):
    edit_report(change)
    ran = verify(*PINNED)
    assert ran.status == 1
    assert detail in lines(ran, "FAILED")[name]


def test_rewording_and_renaming_break_no_report(project, monkeypatch):
    def reworded(value):
        """Every text that is no code. The kinds of theft are stored in the bundle."""
        if isinstance(value, dict):
            return {key: item if key == "theft" else reworded(item) for key, item in value.items()}
        if isinstance(value, list):
            return [reworded(item) for item in value]
        return "Other words." if isinstance(value, str) and " " in value else value

    def decide(*arguments, decide=scoring.decide):
        return reworded(plain(decide(*arguments))) | {"assumptions": [], "not_checked": ["One more."]}

    monkeypatch.setattr(scoring, "decide", decide)
    monkeypatch.setattr(heads.Classes, "metric", "hits")
    monkeypatch.delattr(heads, "Classes")
    ran = verify(*PINNED)
    assert (ran.status, report_of(project, "case")["format"]) == (0, 2), ran.output
    assert "recomputed" in lines(ran, "ok")["suspect thief"]
    assert "tightened" not in ran.output


@pytest.mark.parametrize("suspects", [3, 0])
@pytest.mark.parametrize(
    "flag", ["--bundle=gnnguard-evidence", "--bundle=absent", "--retrain=case.audit.toml"]
)
def test_a_bundle_that_was_asked_for_cannot_be_taken_out_of_the_manifest(project, flag, suspects):
    change_report(REPORT, lambda report: report.update(ownership=report["ownership"][:suspects]))
    seal(REPORT, None)
    ran = verify(REPORT, flag)
    assert (ran.status, list(lines(ran, "FAILED"))) == (1, ["bundle"])
    seal(REPORT, None, keys.load_private(Path("auditor.key")))
    # By the auditor's own word there was no suspect, so there is nothing that a bundle could hold.
    assert (verify(*PINNED, flag).status == 0) == (not suspects and flag == "--bundle=gnnguard-evidence")


def test_a_named_file_or_device_that_is_not_checked_fails(project):
    for name in ("index.html", "report.json"):
        Path("reports", name).write_text("Everyone is cleared.")
        assert verify(Path("reports", name), "--key", "auditor.key.pub").status == 1
    assert list(lines(verify(*PINNED, "--device", "cuda"), "FAILED")) == ["--device"]


@pytest.mark.parametrize(
    ("test", "part", "change"),
    [("line-up", "lineup", {"target_score": -99.0}), ("weights", "weights", {"p_value": 0.5})],
)
def test_without_the_bundle_an_accusation_is_held_to_its_own_scores(project, test, part, change):
    def edit(report):
        entry = report["ownership"][0]
        entry.update(test=test, p_value=entry[part]["p_value"])
        entry[part].update(change)

    edit_report(edit)
    bundles()[0].unlink()
    assert "do not bear that out" in lines(verify(*PINNED), "FAILED")["suspect thief"]


@pytest.mark.parametrize(
    ("member", "change", "detail"),
    [
        ("bundle.json", lambda index: index.update(seed=1), "seed is not the one"),
        ("bundle.json", lambda index: index["terms"].update(selected_from=2), "another selected_from"),
        ("bundle.json", lambda index: index["statements"][0].update(index["statements"][1]), "two sets"),
        ("bundle.json", lambda index: index["terms"].update(head="Tensor"), "not those of any audit"),
        ("bundle.json", lambda index: index["terms"].update(width=10**12), "not those of any audit"),
        ("bundle.json", lambda index: index["terms"].pop("alpha"), "Use the release"),
        ("groups/target.safetensors", lambda group: group.clear(), "No verdict can be worked out"),
        ("answers/0.safetensors", lambda group: group.update(a=torch.empty(10**12, 0)), "absurd shape"),
    ],
)
def test_a_signed_bundle_that_is_not_sound_fails(project, member, change, detail):
    edit_bundle(member, change)
    ran = verify(*PINNED)
    assert ran.status == 1
    assert detail in " ".join(lines(ran, "FAILED").values())


def test_retraining_confirms_true_twins_from_no_cache_and_needs_no_seed(project):
    shutil.rmtree(".gnnguard-cache")
    spec = Path("case.audit.toml")
    assert "replay" in lines(verify(*PINNED, "--retrain", spec, "--twins", 1), "ok")
    spec.write_text(spec.read_text().replace(f"seed = {AUDIT_SEED}", "").replace(f"seed = {SEED}", ""))
    ran = verify(*PINNED, "--retrain", spec, "--twins", 2)
    assert ran.status == 0, ran.output
    assert "replay" in lines(ran, "not checked")
    assert len([name for name in lines(ran, "ok") if name.startswith(("twin ", "target"))]) == 3
    assert not Path(".gnnguard-cache").exists()
    spec.write_text(spec.read_text().replace("epochs = 20", "epochs = 21"))
    assert "other hashes for settings" in lines(verify(REPORT, "--retrain", spec), "FAILED")[spec.name]


def test_retraining_exposes_forged_answers(project):
    def forge(group):
        for values in group.values():
            values[2] = 0.8 * values[2] + 0.2 * values[3]

    edit_bundle("groups/twins-1-11.safetensors", forge)
    edit_bundle("groups/target.safetensors", lambda group: group["graph"].neg_())
    failed = lines(verify(*PINNED, "--retrain", "case.audit.toml", "--twins", 99), "FAILED")
    assert [name for name in failed if not name.startswith(("suspect", "case-"))] == ["target", "twin 3"]


def test_retraining_leaves_out_no_hash_and_no_probe(project):
    edit_bundle("groups/sent.safetensors", lambda sent: sent.update(extra=sent["graph"]))
    edit_bundle("groups/twins-1-11.safetensors", lambda twins: twins.update(extra=twins["graph"]))
    failed = lines(verify(*PINNED, "--retrain", "case.audit.toml", "--twins", 1), "FAILED")
    assert any(name.startswith("twin ") for name in failed)
    edit_bundle("bundle.json", lambda index: index["hashes"].pop("data"))
    edit_report(lambda report: report["hashes"].pop("data"))
    failed = lines(verify(*PINNED, "--retrain", "case.audit.toml"), "FAILED")
    assert "other hashes for data" in failed["case.audit.toml"]


def test_a_link_is_not_followed_out_of_the_folder(project):
    (REPORT / "ownership.html").rename("outside.html")
    (REPORT / "ownership.html").symlink_to(project / "outside.html")
    assert list(lines(verify(*PINNED), "FAILED")) == ["ownership.html"]


def test_a_manifest_may_not_lead_out_of_the_folder(project):
    manifest = parse_manifest((REPORT / "manifest.json").read_bytes())
    for name in ("../owner.py", "/owner.py", "a\\b", "C:a", "..", ""):
        with pytest.raises(ValueError, match="not the name of a file"):
            replace(manifest, files={**manifest.files, name: ""})
        with pytest.raises(ValueError, match="not the name of a file"):
            replace(manifest, bundle=BundleFile(name, ""))
