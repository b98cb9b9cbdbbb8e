"""Jobs on the workers of a Dask scheduler. They share no disk with this machine."""

import functools
import io
import pickle
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future
from contextlib import contextmanager, suppress
from typing import Any

import cloudpickle
import torch

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError, describe
from gnnguard_audit.pool import cluster_worker
from gnnguard_audit.pool.cluster_worker import DATA, Lacking
from gnnguard_audit.pool.job import Job
from gnnguard_audit.pool.versions import versions
from gnnguard_audit.pool.workers import Packed
from gnnguard_audit.usercode.base import Code
from gnnguard_audit.usercode.sources import read

CONNECT_SECONDS, WORKER_SECONDS = 10, 120


class Cluster:
    def __init__(self, address: str, dataset: Dataset, device: str) -> None:
        self.where = f"--gnnguard-scheduler {address}"
        try:
            import distributed
        except ImportError as error:
            remedy = 'Install it: pip install ".[cluster]" in the clone, or pip install distributed.'
            raise AuditError(self.where, "Dask's `distributed` is not installed", remedy) from error
        self.lost = (distributed.KilledWorker, distributed.comm.CommClosedError, CancelledError)
        try:
            self.client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            remedy = "Start `dask scheduler`, and give the address that it prints, such as tcp://host:8786."
            raise AuditError(self.where, f"it cannot be reached ({describe(error)})", remedy) from error
        try:
            self.client.wait_for_workers(1, WORKER_SECONDS)
        except TimeoutError as error:
            self.client.close()
            remedy = f"Start some: dask worker {address} --nworkers auto --nthreads 1."
            raise AuditError(self.where, f"it has had no worker for {WORKER_SECONDS} s", remedy) from error
        self.dataset = dataset
        self.visit = cluster_worker.Visit(uuid.uuid4().hex, self.where, device, versions())
        self.codes: dict[str, Code] = {}  # by their digests
        self.sent: dict[tuple[str, str], Any] = {}  # Dask's futures, by a worker and the name of a parcel

    @property
    def count(self) -> int:
        """Workers may join at any time."""
        with self._surviving():
            return len(self.client.nthreads())

    def submit(self, jobs: Sequence[Job], inputs: Mapping[str, bytes]) -> Future[list[Packed]]:
        """A task names the data and the files that it needs, and does not depend on them: Dask would drop a
        worker's copy whenever that worker is idle, and send it again. A worker that lacks them says so."""
        packer = _Packer(content := io.BytesIO())
        packer.dump(jobs)
        self.codes |= {code.digest: code for code in packer.codes}
        needed = [DATA, *(code.digest for code in packer.codes)]
        task = cloudpickle.dumps((packer.codes, content.getvalue(), inputs))
        future: Future[list[Packed]] = Future()

        def send(parcels: Mapping[str, Any], worker: str | None = None) -> None:
            key = f"gnnguard-{type(jobs[0]).__name__}-{uuid.uuid4().hex}"
            with self._surviving():
                remote = self.client.submit(
                    cluster_worker.run, self.visit, needed, parcels, task, key=key, workers=worker
                )
            # Dask drops a task once nothing holds its future.
            future.add_done_callback(lambda _: remote.release())
            remote.add_done_callback(settle)

        def settle(finished: Any) -> None:
            try:
                with self._surviving():
                    outcome = finished.result()
                if isinstance(outcome, AuditError):
                    raise outcome
                if isinstance(outcome, Lacking):
                    send({name: self._sent(outcome.worker, name) for name in outcome.names}, outcome.worker)
                else:
                    future.set_result(outcome)
            except BaseException as error:
                future.set_exception(error)

        # Weights, which are needed once. The filter stays, since tasks are also sent from Dask's thread.
        warnings.filterwarnings("ignore", "Sending large graph")
        send({})
        return future

    def close(self, abort: bool) -> None:
        """The scheduler then drops the data, and the jobs that have not begun."""
        with suppress(OSError, TimeoutError):
            self.client.close()

    @functools.cached_property
    def _data(self) -> bytes:
        content = io.BytesIO()
        torch.save(self.dataset, content, pickle_module=cloudpickle)
        return content.getvalue()

    def _sent(self, worker: str, name: str) -> Any:
        """Each worker has a copy under a key of its own, and Dask never drops the only copy of a key."""
        if (worker, name) not in self.sent:
            content = (
                self._data if name == DATA else pickle.dumps({f: read(f) for f in self.codes[name].files})
            )
            try:
                self.sent[worker, name] = self.client.scatter(
                    content, workers=[worker], hash=False, timeout=CONNECT_SECONDS
                )
            except Exception as error:  # the worker has gone since it asked
                raise BrokenExecutor(describe(error)) from error
        return self.sent[worker, name]

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, self.lost) or self.client.status != "running":
                raise BrokenExecutor(describe(error)) from error
            raise


class _Packer(cloudpickle.Pickler):
    """Sets the owner's code aside, since its paths will be others on a worker."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.codes: list[Code] = []

    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(value, Code):
            return None
        if value not in self.codes:
            self.codes.append(value)
        return self.codes.index(value)
