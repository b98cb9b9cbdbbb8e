"""The charts of one page, as its template calls them."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

# From a chart's name, its arguments and what would draw it, to the chart.
Keeper = Callable[[str, tuple[Any, ...], Callable[[], Markup]], Markup]


@dataclass(frozen=True)
class Gallery:
    """It stands for a module of charts, which is imported only if one of them has to be drawn."""

    module: str
    keeper: Keeper | None = None

    def __getitem__(self, name: str) -> Callable[..., Markup]:
        def chart(*arguments: Any) -> Markup:
            def draw() -> Markup:
                return getattr(importlib.import_module(f"{__package__}.{self.module}"), name)(*arguments)

            return self.keeper(f"{self.module}.{name}", arguments, draw) if self.keeper else draw()

        return chart
