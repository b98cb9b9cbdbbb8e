import pytest

from gnnguard_audit.usercode import landlock
from tests.pool.elsewhere import varied_jobs
from tests.pool.support import owner, run, twins


@pytest.fixture(scope="session")
def varied(tmp_path_factory):
    """Jobs of every kind of code, and their results in this process."""
    folder = tmp_path_factory.mktemp("varied")
    jobs = varied_jobs(folder)
    return jobs, run(folder / "cache", jobs)[0]


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    """The three twins of the plain recipe."""
    folder = tmp_path_factory.mktemp("plain")
    return run(folder / "cache", twins(owner(folder)))[0]


@pytest.fixture
def with_landlock():
    if not landlock.version():
        pytest.skip("this system has no Landlock")


@pytest.fixture
def without_landlock(monkeypatch):
    monkeypatch.setattr(landlock, "version", lambda: 0)
