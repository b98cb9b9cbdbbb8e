"""An optional, faster way to run the built-in networks. Without it they run on PyG's own layers.

`layers` has each layer's mathematics once, over the operations of a `FastGraph`. Two kinds of graph supply
those: sparse matrices for training and queries, and a dense adjacency for fingerprints. Any tensor may have
a leading axis of models, so that a stack of them runs as one. Each kind has a quicker form for a single
model: `merged` and `listed`.

Import the other modules of this folder only where `available()` is true.
"""

import functools
import importlib
import os


@functools.cache
def available() -> bool:
    """False if GNNGUARD_FAST is 0, or if Numba or one of torch's private names cannot be imported."""
    if os.environ.get("GNNGUARD_FAST") == "0":
        return False
    try:
        importlib.import_module(f"{__name__}.stack")
    except ImportError:
        return False
    return True
