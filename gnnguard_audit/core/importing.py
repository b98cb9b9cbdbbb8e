"""Importing the large libraries, and leaving them behind, in less time."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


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
        if "triton" in sys.modules:  # its compiled code would list each frozen object as a leak
            atexit.register(gc.unfreeze)
        if enabled:
            gc.enable()
