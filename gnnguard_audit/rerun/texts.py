"""Records as text that loses nothing of them."""

import dataclasses
import json
from typing import Any


def exact_json(value: Any) -> str:
    """Unlike report.json, it tells NaN, the infinities and None apart."""
    return json.dumps(
        value, default=lambda part: vars(part) if dataclasses.is_dataclass(part) else part.item()
    )
