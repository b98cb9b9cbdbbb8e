"""A spec as a file of tests: one for each suspect, and one for each privacy check."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.quiet import PYG_WARNINGS
from gnnguard_audit.plugin.run import run_of

SUFFIX = ".audit.toml"


class SpecFile(pytest.File):
    forecasts = False

    def collect(self) -> Iterator[pytest.Item]:
        # Here, because pytest also makes a collector for each file beside the one that it was asked for.
        from gnnguard_audit.audit import Request
        from gnnguard_audit.plugin.outcomes import Outcomes
        from gnnguard_audit.registration.files import record_path
        from gnnguard_audit.settings.spec import read_spec

        run, name = run_of(self.config), self.path.name[: -len(SUFFIX)]
        try:
            spec = read_spec(self.path, needs_tests=not record_path(self.path.parent, name).exists())
        except AuditError as error:
            # Not the message itself, which may quote the owner's seed.
            run.refuse(self.path, name, f"{self.path.name} is not valid. pytest's output lists its mistakes.")
            raise self.CollectError(str(error)) from None
        if not (spec.suspects or spec.privacy):
            reason = "The target is registered, and the spec has no suspect yet."
            yield self._item("ownership", "no suspect", partial(pytest.skip, reason))
            return
        try:
            self.audit = audit = run.begin(self.path, Request.of(spec, name, self.path.parent))
        except AuditError as error:
            raise self.CollectError(str(error)) from None
        self.forecasts = spec.target.script is not None or spec.ownership.budget is not None
        outcomes = Outcomes(run, self.path, audit)
        for suspect in spec.suspects:
            judge = partial(audit.judge_file, suspect)
            yield self._item("ownership", suspect.name, partial(outcomes.ownership, judge))
        for check in audit.report.asked_checks:
            yield self._item("privacy", check, partial(outcomes.privacy, check))

    def _item(self, marker: str, subject: str, test: Callable[[], object]) -> pytest.Item:
        name = f"{marker}[{subject}]"
        # Given as text, the id is parsed just as `--lf` parses the one that it has stored.
        return AuditItem.from_parent(
            self, name=name, nodeid=f"{self.nodeid}::{name}", marker=marker, test=test
        )

    def setup(self) -> None:
        """A script's problems and its cost, and what a budget can prove, are named before any long work."""
        if self.forecasts and not run_of(self.config).is_worker:
            from gnnguard_audit.forecast import forecast
            from gnnguard_audit.plugin.progress import TerminalProgress

            for line in forecast(self.audit, self.audit.runtime, only_if_long=True).lines():
                TerminalProgress(self.config, self.audit.report.name).say(line)

    def teardown(self) -> None:
        if hasattr(self, "audit"):
            self.audit.close()


class AuditItem(pytest.Item):
    def __init__(self, *, marker: str, test: Callable[[], object], **arguments: Any) -> None:
        super().__init__(**arguments)
        self.add_marker(marker)
        for warning in PYG_WARNINGS:
            self.add_marker(pytest.mark.filterwarnings(f"ignore:{warning}"))
        self.test = test

    def runtest(self) -> None:
        self.test()

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.name}: {self.name}"
