"""What confined code did with files and variables, in order.

It is a file, so that a loader's processes and the recorder of system calls can add to it.
"""

import os
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

# An act, the thread that did it, the flags of an `open`, and the lengths of a folder and of a name in it.
HEADER = struct.Struct("5q")
SEEN_BY_SYSTEM = 1 << 8  # added to the act
_FOLDER = getattr(os, "O_DIRECTORY", 0)


class Act(IntEnum):
    LOOK = 0  # asks whether it exists
    READ = 1
    LIST = 2
    EXECUTE = 3
    OPEN = 4  # its flags say what for
    APPEND = 5
    EDIT = 6  # changes it, and the result depends on what it held
    REPLACE = 7
    MAKE_FOLDER = 8
    REMOVE = 9
    MOVE_AWAY = 10
    TRUNCATE = 11
    VARIABLE = 12  # the owner's code reads an environment variable
    LIBRARY_VARIABLE = 13
    ALL_VARIABLES = 14
    HUSH = 15  # the thread's system calls are our own, until RESUME
    RESUME = 16


WRITES = frozenset(act for act in Act if Act.APPEND <= act <= Act.TRUNCATE)


@dataclass(frozen=True)
class Event:
    act: Act
    name: str  # an absolute path as the code spelled it, or a variable
    by_system: bool  # of compiled code or another program, so that it was not redirected


def opening(flags: int) -> Act:
    if not flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC):
        return Act.LIST if flags & _FOLDER else Act.READ
    if flags & (os.O_TRUNC | os.O_EXCL):
        return Act.REPLACE
    return Act.APPEND if flags & os.O_APPEND else Act.EDIT


class Journal:
    def __init__(self, file: Path) -> None:
        self.handle = os.open(file, os.O_RDWR | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0), 0o600)
        self._hushed = threading.local()

    def add(self, act: Act, name: str = "") -> None:
        text = os.fsencode(name)
        os.write(self.handle, HEADER.pack(act, threading.get_native_id(), 0, 0, len(text)) + text)

    @property
    def is_hushed(self) -> bool:
        return getattr(self._hushed, "now", False)

    @contextmanager
    def hushed(self) -> Iterator[None]:
        self._hushed.now = True
        self.add(Act.HUSH)
        try:
            yield
        finally:
            self.add(Act.RESUME)
            self._hushed.now = False

    def clear(self) -> None:
        os.ftruncate(self.handle, 0)

    def events(self) -> list[Event]:
        """A loop repeats itself, so only the first and the last of each are given."""
        events = list(self._all())
        last = {event: index for index, event in enumerate(events)}
        first = {event: index for index, event in reversed(list(enumerate(events)))}
        return [events[index] for index in sorted({*first.values(), *last.values()})]

    def _all(self) -> Iterator[Event]:
        with open(self.handle, "rb", closefd=False) as file:
            file.seek(0)
            content = file.read()
        end, hushed = 0, set()
        while end + HEADER.size <= len(content):
            number, thread, flags, folder, name = HEADER.unpack_from(content, end)
            start, end = end + HEADER.size, end + HEADER.size + folder + name
            act, by_system = Act(number % SEEN_BY_SYSTEM), number >= SEEN_BY_SYSTEM
            if act == Act.HUSH:
                hushed.add(thread)
            elif act == Act.RESUME:
                hushed.discard(thread)
            elif not (by_system and thread in hushed):
                path = os.path.join(content[start : start + folder], content[start + folder : end])
                yield Event(opening(flags) if act == Act.OPEN else act, os.fsdecode(path), by_system)
