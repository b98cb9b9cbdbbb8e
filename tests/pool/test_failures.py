"""An interrupted run, a damaged cache and a full disk cost time at most."""

import errno
import os
import shutil
import signal

import pytest

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.surrogates.fit import Distillation, Fit
from tests.pool.support import BUILT_IN, After, run, twins, write
from tests.repository import staged

JOBS = twins(BUILT_IN, 4)
STUDENT = Fit(BUILT_IN.blueprint, BUILT_IN.train, 1, distillation=Distillation(JOBS[0]))
DAMAGE = {
    "empty": lambda entry, other: b"",
    "cut short": lambda entry, other: entry[:-10],
    "one bit": lambda entry, other: entry[:-1] + bytes([entry[-1] ^ 1]),
    "another's": lambda entry, other: other,
}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return run(tmp_path_factory.mktemp("cache"), [*JOBS, STUDENT])[0]


def test_an_interrupted_run_loses_no_finished_model(expected, tmp_path):
    # Python's own handler is called directly, since a test run in the background ignores SIGINT.
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, JOBS, progress=After(3, lambda: signal.default_int_handler(signal.SIGINT, None)))
    assert run(tmp_path, JOBS) == (expected[:4], 1)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_trained_again(damage, expected, tmp_path):
    run(tmp_path, JOBS)
    one, other, *_ = tmp_path.glob("*.result")
    one.write_bytes(DAMAGE[damage](one.read_bytes(), other.read_bytes()))
    assert run(tmp_path, JOBS) == (expected[:4], 1)


def test_a_damaged_teacher_is_trained_again_before_its_student(expected, tmp_path):
    run(tmp_path, JOBS[:1])
    next(tmp_path.glob("*.result")).write_bytes(b"0" * 100)
    assert run(tmp_path, [STUDENT]) == (expected[4:], 2)


def test_a_cache_that_is_deleted_during_the_run_is_made_again(expected, tmp_path):
    cache = tmp_path / "cache"
    assert run(cache, [*JOBS, STUDENT], progress=After(2, lambda: shutil.rmtree(cache))) == (expected, 7)


def test_a_full_disk_is_a_clear_error_and_leaves_no_broken_entry(expected, tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # The system then refuses a write part of the way through, as it does on a full disk.
    fill = After(2, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1])))
    try:
        with pytest.raises(AuditError) as refusal:
            run(tmp_path, JOBS, progress=fill)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"cannot be written ({os.strerror(errno.EFBIG)}). Free some space" in str(refusal.value)
    assert not list(tmp_path.glob("*.partial"))
    assert run(tmp_path, JOBS) == (expected[:4], 2)


def test_a_cache_that_is_a_file_is_a_clear_error(tmp_path):
    (tmp_path / "cache").write_text("mine")
    with pytest.raises(AuditError, match="--gnnguard-cache"):
        run(tmp_path / "cache", JOBS)
    assert (tmp_path / "cache").read_text() == "mine"


@pytest.mark.parametrize("own", [[], ["notes.txt"]], ids=["empty", "with a file"])
def test_git_ignores_the_cache_in_a_folder_that_was_there_and_nothing_else(own, tmp_path):
    (tmp_path / "cache").mkdir()
    write(tmp_path / "cache", dict.fromkeys(own, "mine"))
    run(tmp_path / "cache", JOBS[:1])
    assert staged(tmp_path) - {"cache/.gitignore"} == {f"cache/{name}" for name in own}
