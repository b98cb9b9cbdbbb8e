"""Workers are sized by the container's limit. Files stand in for the kernel's."""

from types import SimpleNamespace

import pytest

from gnnguard_audit.pool import memory, workers
from gnnguard_audit.settings.runtime import Runtime
from tests.pool.support import write
from tests.support import NODE, dataset_for

GB = 10**9
V1 = {"limit": "memory.limit_in_bytes", "usage": "memory.usage_in_bytes", "cached": "total_inactive_file"}
V2 = {"limit": "memory.max", "usage": "memory.current", "cached": "inactive_file"}


def cgroup(folder, names, limit, usage=GB, cached=GB // 4):
    stat = f"active_file 7\n{names['cached']} {cached}\n"
    files = {names["limit"]: f"{limit}\n", names["usage"]: f"{usage}\n", "memory.stat": stat}
    return {f"{folder}/{name}": text for name, text in files.items()}


@pytest.fixture
def container(tmp_path, monkeypatch):
    """On a host with 64 cores, and 100 GB free."""
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "own")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=100 * GB))
    monkeypatch.setattr(workers.joblib, "cpu_count", lambda: 64)
    return lambda own, files: write(tmp_path, {"own": own, **files})


@pytest.mark.parametrize(
    ("own", "files", "free"),
    [
        ("0::/", cgroup(".", V2, 3 * GB), 2.25),
        ("0::/", cgroup(".", V2, "max"), 100),
        ("0::/", cgroup(".", V2, 3 * GB) | {"memory.high": str(2 * GB)}, 1.25),
        ("0::/", cgroup(".", V2, GB, usage=2 * GB), 0),
        ("0::/pod/job", cgroup("pod/job", V2, 8 * GB) | cgroup("pod", V2, 3 * GB, usage=2 * GB), 1.25),
        ("4:memory:/docker/1f\n1:cpu:/\n0::/", cgroup("memory", V1, 3 * GB), 2.25),
        ("4:cpu,memory:/job", cgroup("memory/job", V1, 3 * GB) | cgroup("memory", V1, 2**63 - 4096), 2.25),
        ("", {}, 100),
    ],
)
def test_free_memory_is_the_least_that_any_cgroup_has_left(container, own, files, free):
    container(own, files)
    assert memory.free_memory() == free * GB


@pytest.mark.parametrize(
    ("limit", "held", "count"), [("max", 0, 64), (4 * GB, 0, 3), (GB, 0, 1), (4 * GB, GB, 3)]
)
def test_workers_fit_the_limit_and_those_that_run_already_count_once(
    container, monkeypatch, limit, held, count
):
    container("0::/", cgroup(".", V2, limit, usage=GB // 2 + held, cached=0))
    monkeypatch.setattr(workers, "held_by_workers", lambda: held)
    assert workers.worker_count(Runtime(), dataset_for(NODE)) == count
    assert workers.worker_count(Runtime(workers=7), dataset_for(NODE)) == 7
