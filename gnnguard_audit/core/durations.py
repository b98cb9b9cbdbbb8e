"""Lengths of time, in words."""

import re

UNITS = {"s|secs?|seconds?": 1, "m|mins?|minutes?": 60, "h|hrs?|hours?": 3600, "d|days?": 86_400}


def seconds_in(text: str) -> float:
    """Of a time such as "90 s", "30 min" or "1.5 h". Raises ValueError for any other text."""
    for unit, seconds in UNITS.items():
        if found := re.fullmatch(rf"(\d{{1,9}}(?:\.\d+)?)\s*(?:{unit})", text.strip().lower()):
            return float(found[1]) * seconds
    raise ValueError(f"'{text[:40]}' is no time")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.{1 if seconds < 3 else 0}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
