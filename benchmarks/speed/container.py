"""The memory of the Cora audit in a container with many cores. Files stand in for the kernel's, so the limit
sizes the workers and is not enforced.

python -m benchmarks.speed.container [BYTES [PYTEST'S ARGUMENTS]]

Without arguments for pytest, the cache is empty.
"""

import contextlib
import sys
import threading
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import psutil
import pytest

from benchmarks.speed.project import SPEC, cora_project
from gnnguard_audit.core.storage import write_atomically
from gnnguard_audit.pool import memory

CORES, SAMPLE_SECONDS = 16, 0.2


def main(limit: int, arguments: list[str]) -> None:
    samples, done = [(0, 0)], threading.Event()
    with TemporaryDirectory() as name, contextlib.chdir(cora_project()):
        folder = Path(name)
        (folder / "own").write_text("0::/\n")
        (folder / "memory.max").write_text(f"{limit}\n")

        def sample() -> None:
            """Pages that processes share, such as the libraries' code, are counted once."""
            while not done.wait(SAMPLE_SECONDS):
                with contextlib.suppress(psutil.Error):
                    children = psutil.Process().children(recursive=True)
                    sizes = [each.memory_info() for each in (psutil.Process(), *children)]
                    used = sum(size.rss - size.shared for size in sizes) + max(size.shared for size in sizes)
                    samples.append((used, sum(map(memory.is_worker, children))))
                    write_atomically(folder / "memory.current", str(used).encode())

        (sampler := threading.Thread(target=sample, daemon=True)).start()
        with (
            patch.multiple(memory, MEMBERSHIP=folder / "own", CGROUPS=folder),
            patch("joblib.cpu_count", return_value=CORES),
        ):
            pytest.main([SPEC, *(arguments or [f"--gnnguard-cache={folder / 'cache'}"])])
        done.set()
        sampler.join()
    used, workers = map(max, zip(*samples, strict=True))
    print(f"Limit {limit / 1e6:,.0f} MB, {CORES} cores: {workers} processes, peak {used / 1e6:,.0f} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3 * 10**9, sys.argv[2:])
