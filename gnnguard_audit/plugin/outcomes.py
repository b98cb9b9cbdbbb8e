"""Findings as the outcomes of tests."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import pytest

from gnnguard_audit.audit import Audit
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.ownership import OwnershipFinding
from gnnguard_audit.findings.texts import without_seed
from gnnguard_audit.plugin.run import Run


@dataclass(frozen=True)
class Outcomes:
    run: Run
    source: Path
    audit: Audit

    def ownership(self, judge: Callable[[], OwnershipFinding]) -> OwnershipFinding:
        """An audit that did not work fails, even where `inconclusive` is expected."""
        with self._working("ownership"):
            finding = judge()
        self.run.record(verdict=finding.verdict, p_value=finding.p_value)
        expect = self.audit.report.expected[finding.suspect]
        if finding.verdict != (expect or "no-evidence"):
            p_value = "" if finding.p_value is None else f" (p = {finding.p_value:.3g})"
            expected = f", and {expect} was expected" if expect else ""
            self._fail(
                f"{finding.suspect} is {finding.verdict}{p_value}{expected}.\n{finding.reason}", "ownership"
            )
        return finding

    def privacy(self, *names: str) -> tuple[Check, ...]:
        """Fails if any check does, and skips if none applies."""
        with self._working("privacy"):
            checks = tuple(self.audit.check(name) for name in names)
        details = {check.name: check.detail for check in checks}
        self.run.record(**without_seed(details, self.audit.request.target_seed))
        if failed := [check for check in checks if check.passed is False]:
            self._fail("\n".join(f"{check.name}: {check.detail}" for check in failed), "privacy")
        if not any(check.passed for check in checks):
            pytest.skip(" ".join(check.detail for check in checks))
        return checks

    @contextmanager
    def _working(self, page: str) -> Iterator[None]:
        try:
            yield
        except AuditError as error:
            if page == "ownership":
                self.run.record(verdict="inconclusive")
            self._fail(f"The audit could not be done. {error}", page)

    def _fail(self, text: str, page: str) -> NoReturn:
        path = self.run.shown(self.run.folder(self.source, self.audit.report) / f"{page}.html")
        text = without_seed(text, self.audit.request.target_seed)
        raise pytest.fail.Exception(f"{text}\nReport: {path}", pytrace=False) from None
