"""Running work in a thread of its own, which can be stopped."""

import contextvars
import ctypes
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait

import torch

from gnnguard_audit.usercode.process import flushes_denormals


def in_thread[T](
    work: Callable[[], T],
    start: Callable[[threading.Thread], object] = threading.Thread.start,
    check: Callable[[], None] = lambda: None,
    patience: float = math.inf,
) -> Future[T]:
    """A new thread each time, so that what torch keeps for a thread ends with the work.

    `check` is called meanwhile, and stops the work by raising. A thread that is blocked cannot be stopped,
    and is left behind after so many seconds of `patience`.
    """
    outcome: Future[T] = Future()
    threads, flushing, gradients = torch.get_num_threads(), flushes_denormals(), torch.is_grad_enabled()

    def run() -> None:
        try:
            torch.set_num_threads(threads)
            torch.set_flush_denormal(flushing)
            torch.set_grad_enabled(gradients)
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True)
    try:
        start(thread)
        while not wait([outcome], timeout=0.2).done:
            check()
    except BaseException:
        # Ctrl-C reaches the main thread only. A loop may catch it, so it is passed on until the run ends.
        end = time.monotonic() + patience
        while thread.is_alive() and time.monotonic() < end:
            ident, interrupt = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(KeyboardInterrupt)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, interrupt)
            thread.join(min(2, patience))
        raise
    return outcome
