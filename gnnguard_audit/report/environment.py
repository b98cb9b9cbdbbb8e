"""The templates, and how they write numbers and messages."""

import math
import re

import jinja2
from markupsafe import Markup, escape


def percent(value: float | None, digits: int = 1) -> str:
    return f"{value:.{digits}%}" if value is not None and math.isfinite(value) else "n/a"


def number(value: float | None, digits: int = 3) -> str:
    """To `digits` significant figures."""
    return f"{value:.{digits}g}" if value is not None and math.isfinite(value) else "n/a"


def prose(text: str) -> Markup:
    """A message, escaped, with its `keys` set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("gnnguard_audit.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters.update(percent=percent, number=number, prose=prose)
