"""Matplotlib figures as inline SVG, in one style."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, RED, GREEN, GREY, INK = "#0072b2", "#c4420a", "#007a5a", "#7b8591", "#1b2430"
WIDTH = 4.6  # inches: any wider, and its text is too small on a phone

_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "gnnguard",
    "text.parse_math": False,  # a `$` in a user's text is a dollar sign
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


def chart(draw: Callable[[Axes], object], description: str, height: float = 2.6) -> Markup:
    """What `draw` puts on one pair of axes. `description` is read out in place of the picture."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph .* missing|Matplotlib currently does not"
        )  # the browser draws the text
        figure = Figure(figsize=(WIDTH, height))
        draw(figure.add_subplot())
        text = io.StringIO()
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", transparent=True, metadata=metadata)
    svg = text.getvalue().partition("<svg")[2]
    return Markup('<svg role="img" aria-label="{}"').format(description) + Markup(svg)
