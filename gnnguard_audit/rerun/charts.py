"""Charts in the cache. Importing Matplotlib and laying them out would be most of a rerun."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from markupsafe import Markup

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.pool.cache import Cache
from gnnguard_audit.rerun.inputs import software
from gnnguard_audit.rerun.texts import exact_json


def kept_chart(cache: Cache, name: str, arguments: tuple[Any, ...], draw: Callable[[], Markup]) -> Markup:
    key = digest(software(), "chart", name, exact_json(arguments))
    if (content := cache.read(key)) is not None:
        return Markup(content.decode())
    chart = draw()
    with suppress(AuditError):  # a cache that cannot be written does not cost the report
        cache.write(key, chart.encode())
    return chart
