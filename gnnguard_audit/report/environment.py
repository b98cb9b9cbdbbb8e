"""The templates, and how they write numbers."""

import math

import jinja2


def percent(value: float | None, digits: int = 1) -> str:
    return f"{value:.{digits}%}" if value is not None and math.isfinite(value) else "n/a"


def number(value: float | None, digits: int = 3) -> str:
    """To `digits` significant figures."""
    return f"{value:.{digits}g}" if value is not None and math.isfinite(value) else "n/a"


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("gnnguard_audit.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters.update(percent=percent, number=number)
