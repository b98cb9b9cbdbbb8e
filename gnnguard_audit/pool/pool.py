"""Running jobs, and the jobs that they need, once each."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import safetensors.torch
from filelock import FileLock

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.pool import workers
from gnnguard_audit.pool.cache import Cache
from gnnguard_audit.pool.job import ExistingModel, Job
from gnnguard_audit.pool.keys import Keys, codes_in
from gnnguard_audit.pool.versions import versions
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.usercode.confinement import guarded
from gnnguard_audit.usercode.reads import Read

RESTARTS = 3
STACKED_NODES, LARGEST_STACK = 1_000_000, 128


class Progress(Protocol):
    def begin(self, title: str, jobs: int, models: int) -> None:
        """`jobs` are about to run, of which `models` train a model."""

    def advance(self, jobs: int) -> None: ...

    def end(self) -> None: ...


@dataclass
class WorkDone:
    models_trained: int = 0
    epochs_trained: int = 0
    seconds: float = 0.0  # spent waiting for jobs


class _Lost(Exception):
    """An entry of the cache was damaged or deleted, and is now missing."""


class Pool:
    """Results are written as they arrive, so an interrupted run loses only the jobs in hand."""

    def __init__(self, dataset: Dataset, runtime: Runtime, progress: Progress | None = None) -> None:
        self.dataset, self.runtime, self.progress = dataset, runtime, progress
        self.cost = WorkDone()
        self.cache = Cache(runtime.cache.resolve())
        device = runtime.device.partition(":")[0]
        self.scope = digest(dataset.digest, dataset.head, dataset.own_output, device, versions())
        self._keys = Keys(self.cache, self.scope, remote=bool(runtime.scheduler))
        self._lost: Counter[str] = Counter()
        self._workers: workers.Workers | None = None

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def reads(self) -> list[tuple[Read, str]]:
        """What the owner's code read for any result so far, cached or not, and in what state."""
        return [(read, state) for (read, _), state in self._keys.states.items()]

    def close(self, abort: bool = False) -> None:
        if self._workers is not None:
            self._workers.close(abort)
            self._workers = None

    def results(self, jobs: Sequence[Job], title: str = "Training") -> list[Tensors]:
        return list(self.stream(jobs, title))

    def stream(self, jobs: Sequence[Job], title: str = "Training") -> Iterator[Tensors]:
        """`results`, read one at a time."""
        self.ensure(jobs, title)
        return (safetensors.torch.load(self._read_or_remake(job, title)) for job in jobs)

    def ensure(self, jobs: Sequence[Job], title: str = "Training") -> None:
        """Run what is not in the cache. Earlier jobs, and all that they need, go first."""
        while self.missing(jobs):
            began = time.perf_counter()
            try:
                # Another process on the same data is waited for, and what it made is not made again.
                lock = FileLock(self.cache.made() / f"{self.scope}.lock")
                lock.acquire()
            except OSError as error:
                raise self.cache.unwritable(error) from error
            try:
                todo = {job.digest: job for job in self.missing(jobs)}
                if todo and self.progress:
                    self.progress.begin(title, len(todo), sum(job.trains for job in todo.values()))
                with suppress(_Lost), guarded(*codes_in(todo.values())) as unharmed:
                    self._run_with_restarts(todo, unharmed)
                    return
            finally:
                lock.release()
                self.cost.seconds += time.perf_counter() - began
                if self.progress:
                    self.progress.end()

    def missing(self, jobs: Iterable[Job]) -> list[Job]:
        """What `ensure` would run, each job after those that it needs."""
        seen: set[str] = set()
        found: list[Job] = []

        def visit(job: Job) -> None:
            if job.digest not in seen:
                seen.add(job.digest)
                if not isinstance(job, ExistingModel) and not self.cache.has(self._keys.of(job)):
                    for needed in job.needs():
                        visit(needed)
                    found.append(job)

        for job in jobs:
            visit(job)
        return found

    def _read(self, job: Job) -> bytes:
        if isinstance(job, ExistingModel):
            return safetensors.torch.save(job.weights)
        if (content := self.cache.read(self._keys.of(job))) is not None:
            return content
        self._lost[job.digest] += 1
        if self._lost[job.digest] == RESTARTS:
            cause = "the cache does not keep what is written to it"
            raise AuditError(self.cache.folder, cause, "Name another folder with --gnnguard-cache.")
        raise _Lost

    def _read_or_remake(self, job: Job, title: str) -> bytes:
        while True:
            with suppress(_Lost):
                return self._read(job)
            self.ensure([job], title)

    def _run_with_restarts(self, todo: dict[str, Job], unharmed: Callable[[], bool]) -> None:
        failures, left = 0, len(todo)
        while todo:
            try:
                self._run(todo, unharmed)
            except BrokenExecutor as error:
                self.close(abort=True)
                failures, left = failures + 1 if len(todo) == left else 1, len(todo)
                if failures == RESTARTS:
                    cause = f"a worker died {RESTARTS} times at the same job, most likely for want of memory"
                    raise AuditError(
                        "the pool", cause, "Lower --gnnguard-workers, or check that `train` does not exit."
                    ) from error
            except _Lost:
                raise
            except BaseException:
                self.close(abort=True)
                raise

    def _run(self, todo: dict[str, Job], unharmed: Callable[[], bool]) -> None:
        """Empties `todo`."""
        crew = self._workers = self._workers or workers.start(self.runtime, self.dataset)
        waiting = dict(todo)
        running: dict[Future[list[workers.Packed]], list[Job]] = {}

        def store(future: Future[list[workers.Packed]]) -> None:
            finished = zip(running.pop(future), future.result(), strict=True)
            if not unharmed():  # runs may have read each other's checkpoint
                raise AuditError("the pool", "a file of yours changed while jobs ran", "Run again.")
            for job, (content, epochs, reads) in finished:
                self.cache.write(self._keys.new(job, reads), content)
                del todo[job.digest]
                if epochs is not None:
                    self.cost.models_trained += 1
                    self.cost.epochs_trained += epochs
                if self.progress:
                    self.progress.advance(1)

        try:
            while todo:
                # One more than each worker has in hand, so that none idles while results are stored.
                room = 1 if isinstance(crew, workers.Inline) else 2 * max(1, crew.count)
                while len(running) < room and (jobs := self._next(waiting, todo)):
                    needs = {needed.digest: needed for job in jobs for needed in job.needs()}
                    running[crew.submit(jobs, {key: self._read(job) for key, job in needs.items()})] = jobs
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    store(future)
        except _Lost:
            wait(running)
            raise
        finally:
            for future in [future for future in running if future.done() and not future.exception()]:
                store(future)

    def _next(self, waiting: dict[str, Job], todo: dict[str, Job]) -> list[Job]:
        """Takes the first job that is ready out of `waiting`, with any that can be stacked on it."""
        ready = (job for job in waiting.values() if not any(needed.digest in todo for needed in job.needs()))
        if (first := next(ready, None)) is None:
            return []
        stack, key = [first], first.stack_key()
        while key is not None and len(stack) < self._stack_size and (job := next(ready, None)):
            if type(job) is type(first) and job.stack_key() == key:
                stack.append(job)
        for job in stack:
            del waiting[job.digest]
        return stack

    @property
    def _stack_size(self) -> int:
        """A stack is no faster on the CPU, and its rounding would depend on what the cache held."""
        if self.runtime.device == "cpu":
            return 1
        return min(LARGEST_STACK, STACKED_NODES // self.dataset.graph.nodes + 1)
