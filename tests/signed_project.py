"""A project with a signed report and its bundle, for the tests of evidence."""

import shutil
from pathlib import Path

import pytest

from gnnguard_audit.evidence import keys
from gnnguard_audit.starter.models import make_models
from tests.projects import TINY, run_pytest, verdicts_of
from tests.test_plugin import LOST, OWNER, SPEC

AUDIT_SEED = "215739084462903817745120398476651209"
SIGN = "--gnnguard-key=auditor.key"
REPORT = Path("reports/case")
PINNED = (REPORT, "--key", "auditor.key.pub")


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evidence")
    (folder / "owner.py").write_text(OWNER + "\ndef same(data):\n    return data\n")
    (folder / "case.audit.toml").write_text(SPEC)
    make_models(folder / "case.audit.toml")
    spec = f'seed = {AUDIT_SEED}\n{SPEC}preprocess = "owner.py:same"\n{LOST}{TINY}'
    (folder / "case.audit.toml").write_text(spec)
    keys.generate(folder / "auditor.key")
    ran = run_pytest(folder, SIGN)
    assert verdicts_of(folder, "case").keys() == {"thief", "rival", "lost"}, ran.output
    return folder


@pytest.fixture
def project(first, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(first, tmp_path / "project"))
    return Path.cwd()


def bundles():
    return sorted(Path("gnnguard-evidence").glob("*.bundle"))
