"""Clocks, and a fresh process for each side of a comparison."""

import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from joblib.externals import loky

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.pool.workers import WORKER_ENVIRONMENT, reproducible
from gnnguard_audit.settings.runtime import Runtime

Row = dict[str, Any]


def now(device: str) -> float:
    """The process's CPU time, which other load hardly changes. On a GPU, the time on the wall."""
    if device == "cpu":
        return time.process_time()
    torch.cuda.synchronize(device)
    return time.perf_counter()


def timed(work: Callable[[], Any], device: str = "cpu", repeats: int = 0) -> float:
    """The seconds of one call or, after a first that is not counted, the mean of `repeats` more."""
    if repeats:
        work()
    began = now(device)
    for _ in range(repeats or 1):
        work()
    return (now(device) - began) / (repeats or 1)


@contextmanager
def cold_pool(dataset: Dataset, device: str = "cpu", workers: int = 1) -> Iterator[Pool]:
    with (
        TemporaryDirectory() as cache,
        Pool(dataset, Runtime(cache=Path(cache), workers=workers, device=device)) as pool,
    ):
        yield pool


def apart(side: Callable[..., Row], device: str, *arguments: Any) -> Row:
    """`side(device, *arguments)` on one thread, with its peak memory as "MB". Both sides of a comparison
    get the allocator's settings that the product gives its workers."""
    if device != "cpu":  # the peak can be reset there, and a new process would cost more than the work
        torch.cuda.reset_peak_memory_stats(device)
        return side(device, *arguments) | {"MB": torch.cuda.max_memory_allocated(device) / 1e6}
    with loky.ProcessPoolExecutor(1, env=WORKER_ENVIRONMENT) as process:
        return process.submit(_with_peak, side, device, *arguments).result()


def _with_peak(side: Callable[..., Row], *arguments: Any) -> Row:
    with reproducible():
        found = side(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return found | {"MB": peak / (1e6 if sys.platform == "darwin" else 1e3)}


def compared(work: str, ours: Row, plain: Row | None = None, note: str = "", key: str = "seconds") -> Row:
    theirs = {"plain": plain[key], "plain MB": plain["MB"]} if plain else {}
    return {"work": work, "product": ours[key], "product MB": ours["MB"], "note": note, **theirs}
