"""Caches of what was last made from a data set. They would keep it alive, so an audit empties them as it
ends."""

import functools
from collections.abc import Callable

_CLEARERS: list[Callable[[], None]] = []


def recent[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Keeps its last two results."""
    cached = functools.lru_cache(maxsize=2)(function)
    _CLEARERS.append(cached.cache_clear)
    return cached  # type: ignore[return-value]


def forget_recent() -> None:
    for clear in _CLEARERS:
        clear()
