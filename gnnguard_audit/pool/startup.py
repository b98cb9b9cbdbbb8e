"""What a worker process of this machine does first. Nothing heavy is imported before it."""

import importlib
import os
import threading
import time
from contextlib import suppress

import psutil
from joblib.externals.loky import process_executor

from gnnguard_audit.core.importing import import_libraries
from gnnguard_audit.core.quiet import ignore_pyg_warnings

# Loky takes 300 MB of growth for a leak and replaces the worker, but the allocator is told to keep more.
LEAKED_BYTES = 2_000_000_000


def begin(parent: int) -> None:
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    process_executor._MAX_MEMORY_LEAK_SIZE = LEAKED_BYTES
    ignore_pyg_warnings()
    import_libraries("gnnguard_audit.pool.workers")
    importlib.import_module("gnnguard_audit.usercode.confinement").leave_copies_to_parent()


def _end_with(parent: int) -> None:
    with suppress(psutil.Error):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(1)
    os._exit(1)
