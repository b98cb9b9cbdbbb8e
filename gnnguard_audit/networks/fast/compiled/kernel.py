"""From a Python loop to machine code that takes tensors."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import torch
from numba.extending import register_jitable
from torch import Tensor

from gnnguard_audit.core.hashing import digest
from gnnguard_audit.networks.fast.recording import repeated

Loop = Callable[..., None]
WIDEST = 256  # a longer row would spill from the registers, and take long to compile
FEWEST_ROWS = 1000  # on fewer, a call costs more than it saves
inlined: Any = register_jitable(inline="always")  # marks a function that loops in its own file share
_VECTORS = digest(Path(__file__).with_name("vectors.py").read_text("utf-8"))[:8]


def takes(values: Tensor) -> bool:
    """Whether a loop can hold a row of these. Vectors have no form in plain Python, which NUMBA_DISABLE_JIT
    asks for, as a project does to measure its tests' coverage."""
    disabled = numba.config.DISABLE_JIT  # type: ignore[attr-defined]
    return not disabled and values.shape[-1] <= WIDEST and values.dtype == torch.float32


def repays(values: Tensor, rows: int) -> bool:
    """Whether a loop over so many rows like these can run, and is faster than torch."""
    return values.is_cpu and rows >= FEWEST_ROWS and takes(values)


def kernel(make: Callable[..., Loop]) -> Callable[..., Loop]:
    """`make(*sizes)` returns a loop in which those sizes are constants.

    The loop is compiled at its first call, for that call's types, and kept on disk for later processes. It
    takes numbers and contiguous tensors, and writes its results into some.
    """

    @functools.cache
    def sized(*sizes: int) -> Loop:
        loop, compiled = make(*sizes), None
        # Its files take this name. Numba can confuse two forms that processes write under one name at once,
        # and it notices a change to the loop's own source only.
        loop.__qualname__ = "_".join([make.__name__, *map(str, sizes), _VECTORS])

        def call(*tensors: Any) -> None:
            nonlocal compiled
            arrays = [t.numpy(force=True) if isinstance(t, Tensor) else t for t in tensors]
            compiled = compiled or _compiled(loop, tuple(map(numba.typeof, arrays)))
            repeated(functools.partial(compiled, *arrays))

        return call

    return sized


def _compiled(loop: Loop, signature: tuple[Any, ...]) -> Loop:
    build = functools.partial(numba.njit, [signature], error_model="numpy")
    try:
        return build(cache=True)(loop)
    except Exception:  # no folder to write to, a full disk or a damaged file; any other error comes again
        return build()(loop)
