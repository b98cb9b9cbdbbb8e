"""Whether a finding in a report is the one that was recomputed, but for another machine's rounding."""

import math
import re
from collections.abc import Iterator
from typing import Any

EXACT = ("p_value", "alpha")
TOLERANCE = 1e-3
_DECIMAL = re.compile(r"(-?\d{1,20}\.\d{1,20})")


def differences(reported: Any, computed: Any, key: str = "") -> Iterator[str]:
    """Of two values as JSON holds them."""
    if isinstance(reported, dict) and isinstance(computed, dict):
        for name in {**computed, **reported}:
            yield from differences(reported.get(name), computed.get(name), f"{key}.{name}".lstrip("."))
    elif isinstance(reported, list) and isinstance(computed, list) and len(reported) == len(computed):
        for place, pair in enumerate(zip(reported, computed, strict=True)):
            yield from differences(*pair, key=f"{key}[{place}]")
    elif reported != computed and (key in EXACT or not _rounded_apart(reported, computed)):
        yield f"{key} is {_shown(reported)} in the report, and {_shown(computed)} by the bundle"


def _rounded_apart(one: Any, other: Any) -> bool:
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
    if not (isinstance(one, str) and isinstance(other, str)):
        return False
    # A figure in a sentence may fall on either side of its last digit.
    ours, theirs = _DECIMAL.split(one), _DECIMAL.split(other)
    return ours[::2] == theirs[::2] and all(
        abs(float(a) - float(b)) <= 1.01 * 10 ** -len(b.partition(".")[2])
        for a, b in zip(ours[1::2], theirs[1::2], strict=True)
    )


def _shown(value: Any) -> str:
    if isinstance(value, list | dict):
        return f"{len(value)} values"
    return text if len(text := repr(value)) <= 80 else f"{text[:77]}..."
