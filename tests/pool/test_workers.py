"""Other processes give what this one does, whatever happens to them."""

import os
import subprocess
import sys
import threading
import time
from dataclasses import asdict
from pathlib import Path

import pytest

from gnnguard_audit.case.case import Case, Target
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.core.model import Suspect
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.ownership.suspects import OwnershipAudit
from gnnguard_audit.pool import pool as pool_module
from gnnguard_audit.pool import workers
from gnnguard_audit.pool.job import ExistingModel
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.ownership import OwnershipSettings
from gnnguard_audit.usercode.memory import MemoryCode
from tests.pool.elsewhere import DIES_ONCE, one_death, varied_jobs
from tests.pool.support import BUILT_IN, owner, pool_in, run, twins
from tests.pool.test_confinement import check_confinement
from tests.pool.test_reads import family

KILLED_RUN = """
import os, sys, pathlib
from tests.pool.elsewhere import varied_jobs
from tests.pool.support import After, run
folder = pathlib.Path(sys.argv[1])
jobs = varied_jobs(folder)
run(folder / "cache", jobs, progress=After(len(jobs) - 1, lambda: os.kill(os.getpid(), 9)))
"""


def finding(cache, **runtime):
    with pool_in(cache, **runtime) as pool:
        target, other = pool.results([BUILT_IN.job(seed) for seed in (918273645, 192837465)])
        model, suspect = (Checkpoint(BUILT_IN.blueprint, w).load(pool.dataset) for w in (target, other))
        existing = ExistingModel(BUILT_IN.blueprint, target)
        case = Case(pool.dataset, Target(model=model, digest="t", existing=existing, recipe=BUILT_IN), pool)
        settings = OwnershipSettings(alpha=0.25, pirates=8, independents=8, steps=2)
        return digest(asdict(OwnershipAudit(case, settings).judge(Suspect("twin", suspect))))


def test_two_workers_train_the_same_models(varied, tmp_path):
    jobs, expected = varied
    assert len(set(expected[-11:])) == 11
    assert run(tmp_path, jobs[::-1], workers=2) == (expected[::-1], len(jobs))


@pytest.mark.usefixtures("with_landlock")
def test_two_workers_change_no_file(plain, tmp_path):
    check_confinement(tmp_path, plain, workers=2)


def test_workers_that_outlive_an_audit_follow_the_environment(tmp_path, monkeypatch):
    source = "import os\nWIDTH = int(os.environ['OWNER_WIDTH'])\ndef build(): return GCN(100, WIDTH, 2, 5)"
    for width in ("4", "6"):
        monkeypatch.setenv("OWNER_WIDTH", width)
        jobs = family(owner(tmp_path / "project", source))
        assert run(tmp_path / "two", jobs, workers=2)[0] == run(tmp_path / width, jobs)[0]


def test_two_workers_give_the_same_finding(tmp_path):
    assert finding(tmp_path / "two", workers=2) == finding(tmp_path / "one")


def test_a_worker_that_keeps_a_large_jobs_memory_is_not_replaced():
    def grow():
        sys.kept = b"x" * 400_000_000
        time.sleep(1.1)  # loky looks at the memory once a second

    with workers._executor.__wrapped__(1) as executor:
        first, _, last = (executor.submit(job).result() for job in (os.getpid, grow, os.getpid))
    assert first == last


def test_a_function_that_cannot_travel_is_a_clear_error(tmp_path):
    lock = threading.Lock()
    recipe = Recipe(BUILT_IN.blueprint, MemoryCode.of(lambda model, data: lock))
    with pytest.raises(AuditError, match=r"cannot be sent to the workers .*lock"):
        run(tmp_path, twins(recipe), workers=2)


def test_a_killed_worker_changes_nothing(tmp_path):
    flag = tmp_path / "flag"
    jobs = twins(owner(tmp_path / "project", DIES_ONCE.format(flag=str(flag))), 1)
    expected = run(tmp_path / "one", jobs)
    with one_death(flag):
        assert run(tmp_path / "two", jobs, workers=2) == expected


def test_a_job_that_always_kills_its_worker_is_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setattr(pool_module, "RESTARTS", 1)
    recipe = owner(tmp_path, "import os\ndef train(model, data): os._exit(1)")
    with pytest.raises(AuditError, match="a worker died"):
        run(tmp_path / "cache", twins(recipe, 1), workers=2)


def test_after_a_killed_run_a_new_process_trains_only_what_was_missing(tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILLED_RUN, tmp_path], cwd=Path(__file__).parents[2])
    assert killed.returncode == -9
    jobs = varied_jobs(tmp_path)
    assert run(tmp_path / "cache", jobs)[1] == 1
