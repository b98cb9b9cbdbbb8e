"""Importing the large libraries, and leaving them behind, in less time."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

STDERR = 2


@contextmanager
def without_collection() -> Iterator[None]:
    """The libraries' objects are never garbage. Searching them would slow the imports and all work, and
    freeing them one by one would add seconds to Python's exit."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if "triton" in sys.modules:
            atexit.register(_hide_leak_report)
        if enabled:
            gc.enable()


def _hide_leak_report() -> None:
    """Triton's compiled code lists each object that is left at the exit, and has no switch for that. What
    Python itself prints from now on is still shown."""
    with suppress(OSError, ValueError):
        sys.stderr.flush()
        shown = open(os.dup(STDERR), "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
        vars(sys).update(stderr=shown, __stderr__=shown)
        os.dup2(os.open(os.devnull, os.O_WRONLY), STDERR)
