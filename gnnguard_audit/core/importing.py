"""Importing the large libraries in less time."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collection() -> Iterator[None]:
    """The libraries' objects are never garbage, and searching them would slow the imports and all work."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        atexit.register(gc.unfreeze)  # some libraries report their objects as leaked otherwise
        if enabled:
            gc.enable()
