"""Changing every text of a finding or a report."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any

LEAST_HIDDEN = 100_000  # a shorter seed is no secret, and its digits may mean something else


def without_seed(value: Any, seed: int | None) -> Any:
    """The owner's seed can reach a message through the name of a file, or an error of the owner's code."""
    if seed is None or seed < LEAST_HIDDEN:
        return value
    digits, hashed = re.compile(rf"(?<!\d){seed}(?!\d)"), re.compile("[0-9a-f]{64}")
    return each_text(value, lambda text: text if hashed.match(text) else digits.sub("<seed>", text))


def each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {each_text(key, change): each_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple(each_text(item, change) for item in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {f.name: each_text(getattr(value, f.name), change) for f in dataclasses.fields(value)}
        return dataclasses.replace(value, **fields)
    return value
