"""The templates, and how they write numbers and messages."""

import math
import re

import jinja2
from markupsafe import Markup, escape

from gnnguard_audit.report import suspects


def percent(value: float | None, digits: int = 1) -> str:
    return f"{value:.{digits}%}" if value is not None and math.isfinite(value) else "n/a"


def number(value: float | None, digits: int = 3) -> str:
    """To `digits` significant figures."""
    return f"{value:.{digits}g}" if value is not None and math.isfinite(value) else "n/a"


def tenths(value: float) -> str:
    """With a true minus sign, and no decimal in a large number."""
    return (
        f"{value:z,.{int(abs(value) < 100)}f}".replace("-", "\N{MINUS SIGN}")
        if math.isfinite(value)
        else "n/a"
    )


def one_in(chance: float) -> str:
    """How seldom, in words. A figure past a trillion would claim more than any assumption can bear."""
    times = int(1 / max(chance, 1e-12) + 1e-6)
    large = {10**12: "a trillion", 10**9: "a billion", 10**6: "a million"}
    return "1 time in " + next((word for size, word in large.items() if times >= size), f"{times:,}")


def first_sentence(text: str) -> str:
    return re.split(r"(?<=\.) (?=[A-Z])", text, maxsplit=1)[0]


def prose(text: str) -> Markup:
    """A message, escaped, with its `keys` set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("gnnguard_audit.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    lstrip_blocks=True,
)
TEMPLATES.globals.update(suspects=suspects)
TEMPLATES.filters.update(
    percent=percent, number=number, prose=prose, tenths=tenths, one_in=one_in, first_sentence=first_sentence
)
