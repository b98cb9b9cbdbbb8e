import pytest

from tests.pool.elsewhere import varied_jobs
from tests.pool.support import run


@pytest.fixture(scope="session")
def varied(tmp_path_factory):
    """Jobs of every kind of code, and their results in this process."""
    folder = tmp_path_factory.mktemp("varied")
    jobs = varied_jobs(folder)
    return jobs, run(folder / "cache", jobs)[0]
