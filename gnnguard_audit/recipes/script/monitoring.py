"""Following a script's lines, and the calls of its modules, through `sys.monitoring`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Protocol

from gnnguard_audit.usercode.sources import source_of

TOOL = 4  # Python sets the ids 0, 1, 2 and 5 aside for debuggers, coverage, profilers and optimizers
ANSWERING = ("forward", "encode")
Line = tuple[str, int]  # a file's name, and a line of it
EVENTS, DISABLE = sys.monitoring.events, sys.monitoring.DISABLE


def line_of(frame: FrameType) -> Line:
    return Path(frame.f_code.co_filename).name, frame.f_lineno


def own_frames() -> Iterator[FrameType]:
    """Those of the user's code in this thread, from the innermost."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if source_of(frame.f_globals):
            yield frame
        frame = frame.f_back


class Calls(Protocol):
    def on_call(self, frame: FrameType) -> None: ...

    def on_answer(self, frame: FrameType, answer: Any) -> None: ...


@contextmanager
def monitored(on_line: Callable[[FrameType], None], calls: Calls | None = None) -> Iterator[None]:
    """`on_line` is called before each of the user's lines first runs. `calls` hears of each `forward` and
    `encode`. All other code runs at full speed."""

    def started(code: CodeType, _: int) -> Any:
        frame, answers = sys._getframe(1), calls is not None and code.co_name in ANSWERING
        if events := EVENTS.LINE * bool(source_of(frame.f_globals)) | EVENTS.PY_RETURN * answers:
            sys.monitoring.set_local_events(TOOL, code, events)
        return calls.on_call(frame) if calls and answers else DISABLE

    def line(*_: Any) -> Any:
        on_line(sys._getframe(1))
        return DISABLE

    def returned(code: CodeType, _: int, value: Any) -> None:
        assert calls
        calls.on_answer(sys._getframe(1), value)

    callbacks = {EVENTS.PY_START: started, EVENTS.LINE: line, EVENTS.PY_RETURN: returned}
    sys.monitoring.use_tool_id(TOOL, "gnnguard-audit")
    try:
        for event, callback in callbacks.items():
            sys.monitoring.register_callback(TOOL, event, callback)
        sys.monitoring.set_events(TOOL, EVENTS.PY_START)
        sys.monitoring.restart_events()
        yield
    finally:
        sys.monitoring.free_tool_id(TOOL)
