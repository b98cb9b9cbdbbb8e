"""The files that compiled code and other programs use, which Python cannot see.

A seccomp filter stops each system call that names a file until a recorder has put it in the journal. The
recorder is compiled, because the thread that it has stopped may hold the interpreter's lock.
"""

import ctypes
import errno
import fcntl
import os
import platform
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from numba import types

from gnnguard_audit.usercode import landlock
from gnnguard_audit.usercode.journal import HEADER, SEEN_BY_SYSTEM, Act, Journal

NO = -1
# A call's numbers on x86-64 and ARM64, what it does, and which arguments are its folder, path and flags.
CALLS = (
    ((2, NO), Act.OPEN, NO, 0, 1),  # open
    ((257, 56), Act.OPEN, 0, 1, 2),  # openat
    ((85, NO), Act.REPLACE, NO, 0, NO),  # creat
    ((4, NO), Act.LOOK, NO, 0, NO),  # stat
    ((262, 79), Act.LOOK, 0, 1, 3),  # newfstatat
    ((332, 291), Act.LOOK, 0, 1, 2),  # statx
    ((21, NO), Act.LOOK, NO, 0, NO),  # access
    ((269, 48), Act.LOOK, 0, 1, NO),  # faccessat
    ((439, 439), Act.LOOK, 0, 1, NO),  # faccessat2
    ((59, 221), Act.EXECUTE, NO, 0, NO),  # execve
    ((76, 45), Act.TRUNCATE, NO, 0, NO),  # truncate
    ((82, NO), Act.MOVE_AWAY, NO, 0, NO),  # rename
    ((82, NO), Act.REPLACE, NO, 1, NO),
    ((264, 38), Act.MOVE_AWAY, 0, 1, NO),  # renameat
    ((264, 38), Act.REPLACE, 2, 3, NO),
    ((316, 276), Act.MOVE_AWAY, 0, 1, NO),  # renameat2
    ((316, 276), Act.REPLACE, 2, 3, NO),
    ((83, NO), Act.MAKE_FOLDER, NO, 0, NO),  # mkdir
    ((258, 34), Act.MAKE_FOLDER, 0, 1, NO),  # mkdirat
    ((84, NO), Act.REMOVE, NO, 0, NO),  # rmdir
    ((87, NO), Act.REMOVE, NO, 0, NO),  # unlink
    ((263, 35), Act.REMOVE, 0, 1, NO),  # unlinkat
    ((86, NO), Act.REPLACE, NO, 1, NO),  # link
    ((265, 37), Act.REPLACE, 2, 3, NO),  # linkat
    ((88, NO), Act.REPLACE, NO, 1, NO),  # symlink
    ((266, 36), Act.REPLACE, 1, 2, NO),  # symlinkat
)
# The column of its numbers, its name in a filter, and the number of `seccomp` itself.
PROCESSORS = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_SET_FILTER, _KEEP_SPECULATION, _NEW_LISTENER, _WAIT_THROUGH_SIGNALS = 1, 4, 8, 32
_RECEIVE, _SEND, _SET_FLAGS, _WAKE_AT_ONCE, _CONTINUE = 0xC0502100, 0xC0182101, 0x40082104, 1, 1 << 32
_OF_LINK_OR_HANDLE, _WORKING_FOLDER, _LONGEST_PATH, _HEADER = 0x1100, -100, 4096, HEADER.size
_DENIED = -errno.EACCES & 0xFFFFFFFF


def record(journal: Journal, confine: Callable[[Callable[[], int]], int]) -> None:
    """Records one thread and all that it starts. `confine` calls a function in that thread.

    Nothing is recorded on another processor, or where a container has taken the filter's one listener.
    """
    if platform.machine() not in PROCESSORS or numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return
    column, processor, seccomp = PROCESSORS[platform.machine()]
    calls = np.array([(numbers[column], *rest) for numbers, *rest in CALLS if numbers[column] != NO])
    try:
        loop = numba.njit(_SIGNATURE, nogil=True, cache=True)(_record)
    except Exception:  # no folder to write to, a full disk or a damaged file; any other error comes again
        loop = numba.njit(_SIGNATURE, nogil=True)(_record)
    with suppress(OSError):
        listener = confine(lambda: _listen(_filter(calls, processor), seccomp))
        # A child that kept it open would leave its own calls waiting, once this process has ended.
        os.register_at_fork(after_in_child=lambda: os.dup2(journal.handle, listener, inheritable=False))
        refused = NO if landlock.version() >= landlock.GUARDS_TRUNCATION else int(Act.TRUNCATE)
        formats = np.array([b"/proc/%ld/mem", b"/proc/%ld/cwd", b"/proc/%ld/fd/%ld"], "S24")
        started, starting = os.pipe()
        arguments = (listener, journal.handle, starting, calls, refused, formats.view("u1").reshape(3, -1))
        threading.Thread(target=loop, args=arguments, name="gnnguard-recorder", daemon=True).start()
        os.read(started, 1)
        os.close(started)
        fcntl.ioctl(listener, _SET_FLAGS, _WAKE_AT_ONCE)


def _filter(calls: np.ndarray, processor: int) -> bytes:
    def step(code: int, value: int, if_so: int = 0, if_not: int = 0) -> bytes:
        return struct.pack("HBBI", code, if_so, if_not, value)

    allow, notify = step(_RETURN, _ALLOW), step(_RETURN, _NOTIFY)
    steps = [step(_LOAD, 4), step(_IF_EQUAL, processor, 1), allow, step(_LOAD, 0)]
    for number, act, _, _, flags in calls.tolist():
        then = [notify]
        if act == Act.LOOK and flags != NO:  # `lstat` and `fstat` are frequent, and tell nothing
            then = [step(_LOAD, 16 + 8 * flags), step(_IF_ANY_BIT, _OF_LINK_OR_HANDLE, 1), notify, allow]
        steps += [step(_IF_EQUAL, number, 0, len(then)), *then]
    return b"".join([*steps, allow])


def _listen(steps: bytes, seccomp: int) -> int:
    held = ctypes.create_string_buffer(steps)
    program, flags = struct.pack("HP", len(steps) // 8, ctypes.addressof(held)), _NEW_LISTENER
    flags |= _KEEP_SPECULATION  # older kernels would otherwise slow the thread's arithmetic
    with suppress(OSError):
        return landlock.system_call(seccomp, _SET_FILTER, flags | _WAIT_THROUGH_SIGNALS, program)
    return landlock.system_call(seccomp, _SET_FILTER, flags, program)


def _from_libc(name: str, result: Any, arguments: int) -> Any:
    return types.ExternalFunction(name, result(*[types.int64] * arguments))


_ioctl, _snprintf = _from_libc("ioctl", types.int32, 3), _from_libc("snprintf", types.int32, 5)
_open, _close = _from_libc("open", types.int32, 2), _from_libc("close", types.int32, 1)
_pread, _write = _from_libc("pread", types.int64, 4), _from_libc("write", types.int64, 3)
_readlink, _strnlen = _from_libc("readlink", types.int64, 3), _from_libc("strnlen", types.int64, 2)
_SIGNATURE = "void(int64, int64, int64, int64[:, ::1], int64, uint8[:, ::1])"


def _record(
    listener: int, journal: int, starting: int, calls: np.ndarray, refused: int, formats: np.ndarray
) -> None:
    notice, reply, name = np.zeros(10, np.int64), np.zeros(3, np.int64), np.zeros(8, np.int64)
    entry = np.zeros((_HEADER + 2 * _LONGEST_PATH) // 8, np.int64)
    text = np.int64(entry.ctypes.data) + _HEADER
    _write(starting, text, 1)
    _close(starting)
    while True:
        notice[:] = 0
        if _ioctl(listener, _RECEIVE, notice.ctypes.data) < 0:
            continue
        thread, number = notice[1] & 0xFFFFFFFF, notice[2] & 0xFFFFFFFF
        reply[0], reply[2] = notice[0], _CONTINUE
        _snprintf(name.ctypes.data, name.nbytes, formats[0].ctypes.data, thread, 0)
        memory = _open(name.ctypes.data, os.O_RDONLY | os.O_CLOEXEC)
        for call in calls:
            if call[0] != number:
                continue
            folder = _WORKING_FOLDER if call[2] == NO else np.int32(notice[4 + call[2]])
            link = formats[1 if folder == _WORKING_FOLDER else 2]
            _snprintf(name.ctypes.data, name.nbytes, link.ctypes.data, thread, folder)
            entry[0], entry[1], entry[2] = SEEN_BY_SYSTEM + call[1], thread, notice[4 + call[4]]
            entry[3] = max(0, _readlink(name.ctypes.data, text, _LONGEST_PATH))
            size = _pread(memory, text + entry[3], _LONGEST_PATH, notice[4 + call[3]])
            entry[4] = _strnlen(text + entry[3], max(0, size))
            if entry[4]:
                _write(journal, entry.ctypes.data, _HEADER + entry[3] + entry[4])
            if call[1] == refused:
                reply[2] = _DENIED
        _close(memory)
        _ioctl(listener, _SEND, reply.ctypes.data)
