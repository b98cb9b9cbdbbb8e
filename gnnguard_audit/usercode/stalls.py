"""Telling a script that hangs from one that is slow."""

import time
from contextlib import suppress

import psutil

IDLE_SECONDS, STEPLESS_SECONDS = 30.0, 300.0
BUSY = 0.03  # of one core


class Stalled(Exception):
    pass


class Watchdog:
    """A `limit` on the whole run takes the place of the other two."""

    def __init__(self, limit: float | None) -> None:
        self.limit = limit
        self.began = self.stepped = self._looked = time.monotonic()
        self._used = time.process_time()

    def step(self, *_: object) -> None:
        self.stepped = time.monotonic()

    def check(self) -> None:
        now = time.monotonic()
        if self.limit:
            if now - self.began > self.limit:
                raise Stalled(f"it did not end within {self.limit:g} seconds")
        elif now - self.stepped > STEPLESS_SECONDS:
            raise Stalled(f"it took no training step for {STEPLESS_SECONDS:g} seconds")
        elif now - self._looked > IDLE_SECONDS:
            used = time.process_time()
            if (
                self.stepped < self._looked
                and used - self._used < BUSY * IDLE_SECONDS
                and not _has_busy_child()
            ):
                raise Stalled(f"it hangs: it did nothing for {IDLE_SECONDS:g} seconds")
            self._looked, self._used = now, used


def _has_busy_child() -> bool:
    with suppress(psutil.Error):
        return any(child.status() == psutil.STATUS_RUNNING for child in psutil.Process().children(True))
    return False
