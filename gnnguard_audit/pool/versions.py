"""The software that a job's result depends on."""

import functools

import torch
import torch_geometric

# Raise this with any change to what a job computes, so that older results in a cache are not used.
NUMERICS = 2


@functools.cache
def versions() -> tuple[tuple[str, str], ...]:
    return (
        ("torch", str(torch.__version__).partition("+")[0]),
        ("torch_geometric", torch_geometric.__version__),
        ("gnnguard-audit's source", str(NUMERICS)),
    )
