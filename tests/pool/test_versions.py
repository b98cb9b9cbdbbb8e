"""Results of other numerical source are never used."""

import subprocess
import sys

from gnnguard_audit.pool import pool, versions
from tests.pool.support import BUILT_IN, run, twins, write

LOADED = """
import sys
import gnnguard_audit.ownership.suspects, gnnguard_audit.privacy.checks, gnnguard_audit.pool.cluster
print(*{name.split(".")[1] for name in sys.modules if name.startswith("gnnguard_audit.")})
"""


def test_only_source_that_jobs_can_run_counts(tmp_path):
    write(tmp_path, {"pool/fit.py": "a = 1\n", "report/charts.py": "a = 1\n"})
    first = versions.source_digest(tmp_path)
    write(tmp_path, {"report/charts.py": "a = 2\n"})
    (tmp_path / "pool/fit.py").write_bytes(b"a = 1\r\n")
    assert versions.source_digest(tmp_path) == first
    write(tmp_path, {"pool/fit.py": "a = 2\n"})
    assert versions.source_digest(tmp_path) != first


def test_the_methods_import_nothing_that_is_left_out():
    loaded = subprocess.run([sys.executable, "-c", LOADED], capture_output=True, text=True, check=True)
    assert "pool" in loaded.stdout.split()
    assert not {name.removesuffix(".py") for name in versions.OUTSIDE_JOBS} & set(loaded.stdout.split())


def test_another_version_retrains(tmp_path, monkeypatch):
    run(tmp_path, twins(BUILT_IN))
    monkeypatch.setattr(pool, "versions", lambda: "another")
    assert run(tmp_path, twins(BUILT_IN))[1] == 3
