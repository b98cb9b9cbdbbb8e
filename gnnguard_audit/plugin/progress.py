"""Progress on the terminal, past pytest's capture."""

import os
import sys
from contextlib import nullcontext
from time import monotonic

import pytest

from gnnguard_audit.core.durations import duration

# Seconds: before the first estimate, and between updates on a terminal and in a log.
SETTLE, TERMINAL_PAUSE, LOG_PAUSE = 3.0, 0.25, 30.0
BAR = 20  # characters


class TerminalProgress:
    """One line that is rewritten on a terminal. A log, or workers side by side, get whole lines, and few."""

    def __init__(self, config: pytest.Config, name: str) -> None:
        self.config, self.name = config, name
        self.is_worker = hasattr(config, "workerinput")
        self._rewrites = False
        self._shown = False

    def begin(self, title: str, jobs: int, models: int) -> None:
        self._title, self._jobs, self._done = f"{self.name}: {title}", jobs, 0
        self._began = self._first = monotonic()
        self._due = self._began + SETTLE
        if models:
            self._show(f"{self._title}: {models} model{'s' * (models > 1)} to train", keep=True)

    def advance(self, jobs: int) -> None:
        now = monotonic()
        if not self._done:  # the first job also waited for the workers to start
            self._first, self._due = now, now + SETTLE
        self._done += jobs
        if now >= self._due and self._done < self._jobs:
            left = (now - self._first) / max(self._done - 1, 1) * (self._jobs - self._done)
            filled = BAR * self._done // self._jobs
            bar = f"[{'#' * filled:-<{BAR}}] {self._done}/{self._jobs}"
            self._show(f"{self._title} {bar}, about {duration(left)} left")
            self._due = now + (TERMINAL_PAUSE if self._rewrites else LOG_PAUSE)

    def say(self, line: str) -> None:
        self._show(f"{self.name}: {line}", keep=True)
        self._shown = False

    def end(self) -> None:
        if self._shown and self._done == self._jobs and monotonic() - self._began >= SETTLE:
            self._show(f"{self._title}: done in {duration(monotonic() - self._began)}", keep=True)
        self._shown = False

    def _show(self, line: str, keep: bool = False) -> None:
        self._write(line, keep)
        self._shown = True

    def _write(self, line: str, keep: bool) -> None:
        plugins = self.config.pluginmanager
        capture, reporter = plugins.get_plugin("capturemanager"), plugins.get_plugin("terminalreporter")
        with capture.global_and_fixture_disabled() if capture else nullcontext():
            if self.is_worker:  # of a worker's streams, only this one reaches the terminal
                os.write(2, f"{line}\n".encode())
            elif reporter:
                self._rewrites = sys.stdout.isatty()
                writer = self.config.get_terminal_writer()
                if not self._shown and writer.width_of_current_line:
                    writer.line()
                if self._rewrites:
                    width = writer.fullwidth - 1
                    writer.write("\r" + line[-width:].ljust(width) + "\n" * keep, flush=True)
                else:
                    writer.write(line + "\n", flush=True)
