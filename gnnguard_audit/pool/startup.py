"""What a worker process of this machine does first. Nothing heavy is imported before it."""

import gc
import importlib
import multiprocessing
import os
import threading
import time
from contextlib import suppress

import psutil
from joblib.externals.loky import process_executor

# Loky takes 300 MB of growth for a leak and replaces the worker, but the allocator is told to keep more.
LEAKED_BYTES = 2_000_000_000


def begin(parent: int) -> None:
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    # The owner's DataLoader starts its processes as it does in their script, not in loky's way.
    multiprocessing.set_start_method(multiprocessing.get_all_start_methods()[0], force=True)
    process_executor._MAX_MEMORY_LEAK_SIZE = LEAKED_BYTES
    # The libraries' objects are never garbage, and searching them would slow the imports and every job.
    gc.disable()
    importlib.import_module("gnnguard_audit.pool.workers")
    importlib.import_module("gnnguard_audit.usercode.confinement").leave_copies_to_parent()
    gc.freeze()
    gc.enable()


def _end_with(parent: int) -> None:
    with suppress(psutil.Error):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(1)
    os._exit(1)
