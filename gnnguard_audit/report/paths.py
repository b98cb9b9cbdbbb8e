"""Keeping this machine's paths, which errors are full of, out of reports that go to other people."""

import os
import re
from dataclasses import replace
from pathlib import Path

from gnnguard_audit.findings.report import Report
from gnnguard_audit.findings.texts import each_text

# The folders of a POSIX, Windows or network path, before a file's name. A folder's name may hold spaces.
_FOLDERS = re.compile(
    r"""(?<![^\s('"`=\[])(?:[A-Za-z]:)?[/\\]+(?:[^\s/\\:'"<>]+(?:[ ][^\s/\\:'"<>]+){0,3}[/\\]+)+"""
)


def without_paths(report: Report, origin: Path) -> Report:
    prefixes = {f"{folder}{os.sep}" for folder in (origin.absolute(), origin.resolve()) if folder.name}
    inside = re.compile("|".join(rf"(?<![\w.]){re.escape(p)}" for p in prefixes) or "$^")

    def cut(text: str) -> str:
        return _FOLDERS.sub(".../", inside.sub("", text))

    # A suspect's name is the user's own choice, and two that look like paths must stay two.
    names = {*report.expected, *(finding.suspect for finding in report.ownership)}
    kept = "|".join(re.escape(name) for name in sorted(names, key=len, reverse=True) if cut(name) != name)
    apart = re.compile(rf"(?<![\w./\\])({kept or '(?!)'})(?![\w/\\-]|\.\w)")
    changed = each_text(
        report, lambda text: "".join(p if odd % 2 else cut(p) for odd, p in enumerate(apart.split(text)))
    )
    # What the auditor wrote for the reader stays as it was written.
    return replace(changed, engagement=report.engagement, origins=report.origins)
