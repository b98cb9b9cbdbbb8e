"""Where jobs run: in this process, in processes of this machine, or on a Dask cluster."""

import functools
import os
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, Protocol

import cloudpickle
import joblib
import safetensors.torch
import torch
from joblib.externals import loky

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError, describe
from gnnguard_audit.pool.job import Job, JobContext
from gnnguard_audit.pool.memory import free_memory, held_by_workers
from gnnguard_audit.pool.startup import begin
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.usercode.process import flushes_denormals
from gnnguard_audit.usercode.reads import Reads, collecting

# Tensors cross between processes as safetensors: torch's own pickles are slow, or share memory by handle.
Packed = tuple[bytes, int | None, Reads]

WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # glibc otherwise returns each epoch's tensors to the kernel, and pays page faults for them in the next.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_ARENA_MAX": "1",  # those hold for the main thread's arena only
}
IDLE_SECONDS = 120
# Measured: what this process grows by as it scores the line-up, and one worker as it learns the fingerprint.
RESERVED_BYTES = 1.5e9


class Workers(Protocol):
    @property
    def count(self) -> int: ...

    def submit(self, jobs: Sequence[Job], inputs: Mapping[str, bytes]) -> Future[list[Packed]]:
        """The future fails with BrokenExecutor if a worker was lost; new `Workers` may then try again."""

    def close(self, abort: bool) -> None: ...


@contextmanager
def reproducible() -> Iterator[None]:
    """One thread, so that sums are in one order whatever the cores. Denormals, which decayed weights
    are full of, are flushed: they slow the arithmetic several times."""
    threads, flushing = torch.get_num_threads(), flushes_denormals()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(flushing)
        torch.set_num_threads(threads)


def work(dataset: Dataset, device: str, jobs: Sequence[Job], inputs: Mapping[str, bytes]) -> list[Packed]:
    context = JobContext(
        dataset, torch.device(device), {key: safetensors.torch.load(b) for key, b in inputs.items()}
    )
    with reproducible(), torch.enable_grad(), collecting({}) as reads:
        results = type(jobs[0]).run_stack(jobs, context) if len(jobs) > 1 else [jobs[0].run(context)]
    return [
        (
            safetensors.torch.save({k: v.detach().cpu().contiguous().clone() for k, v in r.tensors.items()}),
            r.epochs,
            reads,
        )
        for r in results
    ]


def check_device(device: str) -> None:
    try:
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        cause = f"torch cannot use this device ({describe(error)})"
        raise AuditError(
            f"--gnnguard-device {device}", cause, "Use `cpu`, or a CUDA build of torch."
        ) from error


def worker_count(runtime: Runtime, dataset: Dataset) -> int:
    """The usable cores, as far as the free memory holds a worker for each. A GPU is shared by a few."""
    if runtime.workers:
        return runtime.workers
    graph = dataset.graph
    # Measured: the libraries, copies of the features, and the activations and messages of a 64-wide model.
    need = 650e6 + 16 * graph.features.numel() + 4e3 * graph.nodes + 800 * graph.edges
    cores = joblib.cpu_count() if runtime.device == "cpu" else min(4, joblib.cpu_count())
    return max(1, min(cores, int((free_memory() + held_by_workers() - RESERVED_BYTES) / need)))


class Inline:
    count = 1

    def __init__(self, dataset: Dataset, device: str) -> None:
        self.work = functools.partial(work, dataset, device)

    def submit(self, jobs: Sequence[Job], inputs: Mapping[str, bytes]) -> Future[list[Packed]]:
        future: Future[list[Packed]] = Future()
        future.set_result(self.work(jobs, inputs))
        return future

    def close(self, abort: bool) -> None:
        pass


class Processes:
    """Workers outlive a pool, so that later ones skip the imports. They map one copy of the data."""

    def __init__(self, dataset: Dataset, device: str, count: int) -> None:
        self.count, self.device = count, device
        self.folder = tempfile.TemporaryDirectory(prefix="gnnguard-", ignore_cleanup_errors=True)
        self.file = os.path.join(self.folder.name, f"{uuid.uuid4().hex}.pt")
        try:
            torch.save(dataset, self.file, pickle_module=cloudpickle)
        except (OSError, RuntimeError) as error:
            cause = f"the data cannot be written there for the workers ({describe(error)})"
            raise AuditError(self.folder.name, cause, "Free some space, or set TMPDIR.") from error

    def submit(self, jobs: Sequence[Job], inputs: Mapping[str, bytes]) -> Future[list[Packed]]:
        # Pickled here, so that a failure is raised as it is, and not on a thread of the executor's.
        pickled, self.executor = cloudpickle.dumps(jobs), _executor(self.count)
        around = os.getcwd(), os.environ | WORKER_ENVIRONMENT
        return self.executor.submit(_work_from_file, self.file, *around, self.device, pickled, inputs)

    def close(self, abort: bool) -> None:
        if abort and hasattr(self, "executor"):
            self.executor.shutdown(wait=True, kill_workers=True)
            _executor.cache_clear()
        self.folder.cleanup()


@functools.lru_cache(maxsize=1)
def _executor(count: int) -> Any:
    return loky.ProcessPoolExecutor(
        count, timeout=IDLE_SECONDS, env=WORKER_ENVIRONMENT, initializer=begin, initargs=(os.getpid(),)
    )


@functools.lru_cache(maxsize=1)
def _mapped(file: str) -> Dataset:
    # A pickle, but one that this run has just written to a folder that only this user can reach.
    return torch.load(file, mmap=True, weights_only=False)


def _work_from_file(
    file: str,
    folder: str,
    environment: Mapping[str, str],
    device: str,
    jobs: bytes,
    inputs: Mapping[str, bytes],
) -> list[Packed]:
    # Both may have changed since the worker started.
    os.chdir(folder)
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)
    return work(_mapped(file), device, cloudpickle.loads(jobs), inputs)


def start(runtime: Runtime, dataset: Dataset) -> Workers:
    if runtime.scheduler:
        from gnnguard_audit.pool.cluster import Cluster

        return Cluster(runtime.scheduler, dataset, runtime.device)
    check_device(runtime.device)
    count = worker_count(runtime, dataset)
    return Inline(dataset, runtime.device) if count == 1 else Processes(dataset, runtime.device, count)
