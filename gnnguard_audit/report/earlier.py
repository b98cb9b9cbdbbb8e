"""The reports of earlier runs that a reader is most likely to look for."""

import json
from dataclasses import dataclass
from pathlib import Path

from gnnguard_audit.evidence.report_files import MANIFEST, REPORT, SIGNATURE
from gnnguard_audit.report.folders import earlier


@dataclass(frozen=True)
class Earlier:
    folder: Path
    created: str
    signed: bool

    @property
    def label(self) -> str:
        return f"last whole {'signed ' * self.signed}report of an earlier run ({self.created})"


def last_whole(folder: Path) -> list[Earlier]:
    """The last whole report that was set aside and, if that is not signed, the last one that is."""
    found: list[Earlier] = []
    for kept in earlier(folder):
        signed = (kept / SIGNATURE).is_file()
        if (signed or not found) and (created := _date_if_whole(kept)):
            found.append(Earlier(kept, created, signed))
            if signed:
                break
    return found


def _date_if_whole(folder: Path) -> str | None:
    """An audit that failed is complete, as every test was run, but it has measured nothing."""
    try:
        report = json.loads((folder / REPORT).read_bytes())
        verdicts = {finding["verdict"] for finding in report["ownership"]}
        measured = verdicts - {"inconclusive"} if verdicts else report["privacy"]
        return report["created"] if report["complete"] and measured and (folder / MANIFEST).exists() else None
    except OSError, ValueError, LookupError, TypeError:  # damaged, or another tool's
        return None
