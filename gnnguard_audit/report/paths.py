"""Keeping this machine's paths, which errors are full of, out of reports that go to other people."""

import dataclasses
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from gnnguard_audit.findings.report import Report

# The folders of a POSIX, Windows or network path, before a file's name. A folder's name may hold spaces.
_FOLDERS = re.compile(
    r"""(?<![^\s('"`=\[])(?:[A-Za-z]:)?[/\\]+(?:[^\s/\\:'"<>]+(?:[ ][^\s/\\:'"<>]+){0,3}[/\\]+)+"""
)


def without_paths(report: Report, origin: Path) -> Report:
    prefixes = {f"{folder}{os.sep}" for folder in (origin.absolute(), origin.resolve()) if folder.name}
    inside = re.compile("|".join(rf"(?<![\w.]){re.escape(p)}" for p in prefixes) or "$^")
    return _each_text(report, lambda text: _FOLDERS.sub(".../", inside.sub("", text)))


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {_each_text(key, change): _each_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple(_each_text(item, change) for item in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {f.name: _each_text(getattr(value, f.name), change) for f in dataclasses.fields(value)}
        return dataclasses.replace(value, **fields)
    return value
