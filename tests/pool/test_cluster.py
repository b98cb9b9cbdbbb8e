"""A real Dask scheduler and workers, on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.pool import cluster
from tests.pool.elsewhere import DIES_ONCE, one_death
from tests.pool.support import BUILT_IN, owner, pool_in, run, twins
from tests.pool.test_confinement import check_confinement

distributed = pytest.importorskip("distributed")
# Even without a dashboard, each process has a web server, which would listen on every interface.
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def dask(folder, *arguments):
    command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
    environment = os.environ | {"TMPDIR": str(folder), "OMP_NUM_THREADS": "1"}
    with (folder / "log").open("a") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scheduler")
    file = folder / "scheduler.json"
    with dask(folder, "scheduler", "--port", "0", "--scheduler-file", file) as process:
        while not file.exists() or not file.read_text().endswith("}"):
            assert process.poll() is None, (folder / "log").read_text()
            time.sleep(0.1)
        yield json.loads(file.read_text())["address"]


@pytest.fixture(scope="module")
def client(scheduler, tmp_path_factory):
    """With two workers, one of which has two threads."""
    with ExitStack() as stack:
        for threads in "12":
            folder = tmp_path_factory.mktemp("worker")
            stack.enter_context(dask(folder, "worker", scheduler, "--nthreads", threads, "--no-nanny"))
        client = stack.enter_context(distributed.Client(scheduler, set_as_default=False))
        client.wait_for_workers(2, 120)
        yield client


def test_without_dask_the_error_says_what_to_install(scheduler, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(AuditError, match=r"pip install .\.\[cluster\]. in the clone"):
        run(tmp_path, twins(BUILT_IN), scheduler=scheduler)


def test_a_scheduler_that_does_not_answer_is_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(AuditError, match="cannot be reached"):
            run(tmp_path, twins(BUILT_IN), scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")


def test_a_scheduler_without_workers_is_a_clear_error(scheduler, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "WORKER_SECONDS", 0.2)
    with pytest.raises(AuditError, match="dask worker"):
        run(tmp_path, twins(BUILT_IN), scheduler=scheduler)


def test_a_cluster_trains_the_same_models(client, scheduler, varied, tmp_path):
    jobs, expected = varied
    assert run(tmp_path, jobs, scheduler=scheduler) == (expected, len(jobs))


def test_the_data_goes_to_each_worker_once_and_is_dropped_afterwards(client, scheduler, tmp_path):
    def held():
        return {key: workers for key, workers in client.who_has().items() if key.startswith("bytes")}

    def fetched(dask_worker):
        return [key for transfer in dask_worker.transfer_incoming_log for key in transfer["keys"]]

    def dropped():
        deadline = time.monotonic() + 20
        while held() and time.monotonic() < deadline:
            time.sleep(0.05)
        return not held()

    assert dropped()
    with pool_in(tmp_path, scheduler=scheduler) as pool:
        pool.ensure(twins(BUILT_IN, 4))
        first = held()
        client.amm.run_once()  # what the scheduler does in idle seconds
        pool.ensure(twins(BUILT_IN, 8))
        assert held() == first
        assert sorted(worker for workers in first.values() for worker in workers) == sorted(client.nthreads())
        assert not any(client.run(fetched).values())
    assert dropped()


def test_workers_read_nothing_of_this_machines(client, scheduler, tmp_path):
    source = f"""
        def train(model, data):
            assert not __file__.startswith({str(tmp_path)!r})
            open("listed").close()
            open("unlisted").close()
    """
    recipe = owner(tmp_path, source, {"listed": "", "unlisted": ""}, ["listed"])
    with pytest.raises(AuditError, match=r"FileNotFoundError.*'unlisted' at owner\.py"):
        run(tmp_path / "cache", twins(recipe, 1), scheduler=scheduler)


@pytest.mark.parametrize(
    ("setting", "message"),
    [("os.getenv('OWNER_EPOCHS')", "variable OWNER_EPOCHS"), ("os.path.exists('long')", "long.*`depends`")],
)
def test_a_setting_that_the_workers_lack_is_refused(
    setting, message, client, scheduler, tmp_path, monkeypatch
):
    monkeypatch.setenv("OWNER_EPOCHS", "5")
    source = f"import os\ndef train(model, data): fit(model, data, epochs=5 if {setting} else 1)"
    with pytest.raises(AuditError, match=message):
        run(tmp_path / "cache", twins(owner(tmp_path, source, {"long": ""}), 1), scheduler=scheduler)


@pytest.mark.usefixtures("with_landlock")
def test_a_worker_that_shares_the_disk_changes_no_file(client, scheduler, plain, tmp_path):
    check_confinement(tmp_path, plain, scheduler=scheduler)


def test_a_worker_with_other_versions_is_refused(client, scheduler, tmp_path, monkeypatch):
    others = (("torch", "1.0"), *cluster.versions()[1:])
    monkeypatch.setattr(cluster, "versions", lambda: others)
    with pytest.raises(AuditError, match=r"a worker has torch .* and this machine has 1\.0"):
        run(tmp_path, twins(BUILT_IN), scheduler=scheduler)


def test_a_killed_worker_changes_nothing_and_losing_all_is_a_clear_error(
    client, scheduler, tmp_path, monkeypatch
):
    flag = tmp_path / "flag"
    recipe = owner(tmp_path / "project", DIES_ONCE.format(flag=str(flag)))
    expected = run(tmp_path / "here", twins(recipe, 4))
    with one_death(flag):
        assert run(tmp_path / "there", twins(recipe, 4), scheduler=scheduler) == expected
    assert len(client.nthreads()) == 1
    monkeypatch.setattr(cluster, "WORKER_SECONDS", 0.5)
    with one_death(flag), pytest.raises(AuditError, match="no worker"):
        run(tmp_path / "there", twins(recipe, 5), scheduler=scheduler)
