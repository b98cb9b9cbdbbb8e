"""Linux's Landlock: a thread gives up writing outside some folders, for itself and all that it starts."""

import ctypes
import functools
import os
import struct
import sys
from collections.abc import Iterable

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH, _NO_NEW_PRIVILEGES = 1, 1, 38
# Writing a file; removing a folder or a file; making a device, a folder, a file, a pipe or a link.
_WRITES = sum(1 << bit for bit in (1, 4, 5, 6, 7, 8, 10, 11, 12))
_MOVE, _TRUNCATE = 1 << 13, 1 << 14
_CONNECT = 1 << 1
GUARDS_MOVES, GUARDS_TRUNCATION, GUARDS_NETWORK = 2, 3, 4  # from these versions on


@functools.cache
def libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def system_call(number: int, *arguments: int | bytes) -> int:
    values = (ctypes.c_long(value) if isinstance(value, int) else value for value in (number, *arguments))
    if (result := libc().syscall(*values)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


@functools.cache
def version() -> int:
    """0 where the system has no Landlock, or a container hides it."""
    try:
        return system_call(_CREATE_RULESET, 0, 0, _ASK_VERSION) if sys.platform == "linux" else 0
    except OSError:
        return 0


def write_only_in(folders: Iterable[str]) -> None:
    """For the calling thread. It cannot be undone."""
    rights = _WRITES | _MOVE * (version() >= GUARDS_MOVES) | _TRUNCATE * (version() >= GUARDS_TRUNCATION)
    ruleset = system_call(_CREATE_RULESET, struct.pack("Q", rights), 8, 0)
    try:
        for folder in filter(os.path.isdir, folders):
            handle = os.open(folder, os.O_PATH)
            try:
                system_call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, handle), 0)
            finally:
                os.close(handle)
        _restrict(ruleset)
    finally:
        os.close(ruleset)


def connect_nowhere() -> None:
    """By TCP, where the kernel can deny that. For the calling thread, and it cannot be undone."""
    if version() >= GUARDS_NETWORK:
        ruleset = system_call(_CREATE_RULESET, struct.pack("QQ", 0, _CONNECT), 16, 0)
        try:
            _restrict(ruleset)
        finally:
            os.close(ruleset)


def _restrict(ruleset: int) -> None:
    libc().prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    system_call(_RESTRICT_SELF, ruleset, 0)
