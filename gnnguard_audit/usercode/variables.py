"""Which environment variables confined code reads."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from gnnguard_audit.usercode.journal import Act, Event, Journal
from gnnguard_audit.usercode.process import replaced
from gnnguard_audit.usercode.sources import source_of

# The pool or pytest sets these, or they say where programs are. None is a setting of the recipe's.
UNFOLLOWED = re.compile(r"PYTEST_.*|(OMP|MKL|OPENBLAS)_NUM_THREADS|MALLOC_.*|TMPDIR|PWD|(PYTHON)?PATH")
_PASSING_ON = {"os", "collections.abc", "posixpath", "ntpath", __name__}
# They go through all variables for ends of their own.
_POLLING = {*sys.stdlib_module_names, "gnnguard_audit", "torch", "numba", "fsspec", "tqdm", "dask"}


@contextmanager
def variables_watched(journal: Journal) -> Iterator[None]:
    kind: Any = type(os.environ)
    get, iterate = kind.__getitem__, kind.__iter__
    listed: dict[str, str] = {}

    def getting(environment: Any, name: Any) -> Any:
        # A copy of the environment asks for each name that it has listed, and so says nothing of any.
        if environment is os.environ and isinstance(name, str) and listed.get(name) is not name:
            own = _is_owners(_reader())
            journal.add(Act.VARIABLE if own else Act.LIBRARY_VARIABLE, name)
        return get(environment, name)

    def iterating(environment: Any) -> Iterator[Any]:
        names = list(iterate(environment))
        listed.update(zip(names, names, strict=True))
        if str(_reader().f_globals.get("__name__")).partition(".")[0] not in _POLLING:
            journal.add(Act.ALL_VARIABLES)
        return iter(names)

    with replaced(kind, "__getitem__", getting), replaced(kind, "__iter__", iterating):
        yield


def variables_read(events: Iterable[Event], text: str) -> set[str]:
    """Those that the code asked for, and those that `text` names, if a library or a program had them.

    `text` is the code's source and its settings. A name that ends in * stands for all that begin so.
    """
    names, words = set(), set(re.findall(r"\w+", text))
    acts = set()
    for event in events:
        acts.add(event.act)
        if event.act == Act.VARIABLE or (event.act == Act.LIBRARY_VARIABLE and event.name in words):
            names.add(event.name)
    if acts & {Act.ALL_VARIABLES, Act.EXECUTE}:
        names |= {word for word in words if word.isupper() or word in os.environ}
        names |= {f"{prefix.upper()}*" for prefix in re.findall(r"""["']([A-Za-z]\w*_)["']""", text)}
        # The fields of a class of settings.
        names |= {field.upper() for field in re.findall(r"(?m)^ +(\w+): *\S", text)}
    return {name for name in names if name != "_" and not UNFOLLOWED.fullmatch(name)}


def _reader() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in _PASSING_ON:
        frame = frame.f_back
    return frame


def _is_owners(frame: FrameType) -> bool:
    """A notebook's code has no file, and a function that was sent by value has no module."""
    name = frame.f_globals.get("__name__")
    return name == "__main__" or name not in sys.modules or source_of(frame.f_globals) is not None
