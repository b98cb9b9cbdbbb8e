"""The data loaders that a script makes."""

import inspect
import linecache
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.utils.data import DataLoader

from gnnguard_audit.recipes.script.monitoring import Line, line_of, own_frames
from gnnguard_audit.usercode.process import replaced

Site = tuple[Line, ...]  # the user's lines that led to a call
# A job has one core. Worker processes would also import the script again.
IN_PROCESS = {
    "num_workers": 0,
    "prefetch_factor": None,
    "persistent_workers": False,
    "multiprocessing_context": None,
    "timeout": 0,
    "pin_memory": False,
}


@contextmanager
def loaders_seen(before: Callable[[Site, int, dict[str, Any]], None]) -> Iterator[None]:
    """`before` gets each loader's site, how many were made there already, and its arguments to change."""
    original, made = DataLoader.__init__, Counter[Site]()
    signature = inspect.signature(original)

    def init(*positional: Any, **named: Any) -> None:
        arguments = signature.bind(*positional, **named).arguments
        arguments.update(IN_PROCESS)
        site = tuple(map(line_of, own_frames()))
        before(site, made[site], arguments)
        made[site] += 1
        original(**arguments)

    init.__signature__ = signature  # type: ignore[attr-defined]  # Lightning reads it
    with replaced(DataLoader, "__init__", init):
        yield


def making_code() -> list[str]:
    """The lines that are making a loader, and the names of their functions, from the innermost."""
    return [
        text
        for frame in own_frames()
        for text in (linecache.getline(frame.f_code.co_filename, frame.f_lineno), frame.f_code.co_name)
    ]
