"""Listing and clearing the cache."""

import re
from collections import defaultdict
from datetime import date
from pathlib import Path

from gnnguard_audit.core.errors import AuditError

# Only what the cache itself writes, so that naming the wrong folder loses nothing.
_ENTRY = re.compile(r"[0-9a-f]{64}\.result|tmp\w{8}\.partial")


def listing(folder: Path) -> str:
    entries = _entries(folder)
    days = defaultdict(list)
    for entry in entries:
        days[date.fromtimestamp(entry.stat().st_mtime)].append(entry)
    lines = (f"\n  written {day}: {_amount(group)}" for day, group in sorted(days.items()))
    return f"{folder}: {_amount(entries)}" + "".join(lines)


def clear(folder: Path) -> str:
    entries = _entries(folder)
    amount = _amount(entries)
    for entry in entries:
        entry.unlink(missing_ok=True)
    return f"{folder}: removed {amount}"


def _entries(folder: Path) -> list[Path]:
    if not folder.is_dir():
        remedy = "Run this where you run pytest, or name the folder that --gnnguard-cache names."
        raise AuditError(folder, "there is no cache there", remedy)
    return [path for path in folder.iterdir() if _ENTRY.fullmatch(path.name)]


def _amount(entries: list[Path]) -> str:
    return f"{len(entries)} results, {sum(entry.stat().st_size for entry in entries) / 1e6:.1f} MB"
