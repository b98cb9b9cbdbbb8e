"""Importing the large libraries, and leaving them behind, in less time."""

import gc
import importlib
import sys
from contextlib import suppress

# PyG imports these in any case. None of them imports Triton, as PyG does where torch came with it.
BEFORE_PYG = ("torch", "sympy", "numba", "pandas", "scipy.sparse")


def import_libraries(module: str) -> None:
    """Imports one of ours that needs PyG.

    The libraries' objects are never garbage. Searching them would slow the imports and all work, and freeing
    them one by one would add seconds to Python's exit, so they are frozen.
    """
    if "torch_geometric" in sys.modules:
        return
    enabled = gc.isenabled()
    gc.disable()
    try:
        for name in BEFORE_PYG:
            with suppress(ImportError):  # the audit can do without Numba
                importlib.import_module(name)
        _freeze()
        importlib.import_module(module)
        _freeze()
    finally:
        if enabled:
            gc.enable()


def _freeze() -> None:
    if "triton" not in sys.modules:  # its compiled code would list each frozen object as a leak
        gc.freeze()
