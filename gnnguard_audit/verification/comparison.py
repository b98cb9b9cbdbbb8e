"""Whether a finding in a report is the one that was recomputed, but for wording and rounding."""

import math
from collections.abc import Iterator
from typing import Any

# The keys of a finding that hold words for people. Any release may reword them.
PROSE = ("reason", "name", "detail", "metric", "assumptions", "not_checked")
EXACT = ("p_value", "alpha")
P_TOLERANCE = 1e-10  # of its own size: the weight test's is no simple fraction
TOLERANCE = 1e-3  # for another machine's rounding


def without_prose(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_prose(item) for key, item in value.items() if key not in PROSE}
    return [without_prose(item) for item in value] if isinstance(value, list) else value


def differences(reported: Any, computed: Any, key: str = "") -> Iterator[str]:
    """Of two values as JSON holds them."""
    if isinstance(reported, dict) and isinstance(computed, dict):
        for name in {**computed, **reported}:
            yield from differences(reported.get(name), computed.get(name), f"{key}.{name}".lstrip("."))
    elif isinstance(reported, list) and isinstance(computed, list) and len(reported) == len(computed):
        for place, pair in enumerate(zip(reported, computed, strict=True)):
            yield from differences(*pair, key=f"{key}[{place}]")
    elif reported != computed and not _rounded_apart(reported, computed, key.endswith(EXACT)):
        yield f"{key} is {_shown(reported)} in the report, and {_shown(computed)} by the bundle"


def _rounded_apart(one: Any, other: Any, exact: bool) -> bool:
    relative, absolute = (P_TOLERANCE, 0.0) if exact else (TOLERANCE, TOLERANCE)
    floats = isinstance(one, float) and isinstance(other, float)
    return floats and math.isclose(one, other, rel_tol=relative, abs_tol=absolute)


def _shown(value: Any) -> str:
    if isinstance(value, list | dict):
        return f"{len(value)} values"
    return text if len(text := repr(value)) <= 80 else f"{text[:77]}..."
