"""A spec as a file of tests: one for each suspect, and one for each privacy check."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from gnnguard_audit.audit import Request
from gnnguard_audit.errors import AuditError
from gnnguard_audit.plugin.outcomes import Outcomes
from gnnguard_audit.plugin.run import run_of
from gnnguard_audit.spec import SUFFIX, read_spec


class SpecFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        run, name = run_of(self.config), self.path.name[: -len(SUFFIX)]
        try:
            spec = read_spec(self.path)
        except AuditError as error:
            # Not the message itself, which may quote the owner's seed.
            run.refuse(self.path, name, f"{self.path.name} is not valid. pytest's output lists its mistakes.")
            raise self.CollectError(str(error)) from None
        self.audit = audit = run.begin(self.path, Request.of(spec, name, self.path.parent))
        outcomes = Outcomes(run, self.path, audit)
        for suspect in spec.suspects:
            test = partial(outcomes.ownership, partial(audit.judge_file, suspect))
            yield AuditItem.from_parent(
                self, name=f"ownership[{suspect.name}]", marker="ownership", test=test
            )
        for check in audit.report.asked_checks:
            run_check = partial(outcomes.privacy, check)
            yield AuditItem.from_parent(self, name=f"privacy[{check}]", marker="privacy", test=run_check)

    def teardown(self) -> None:
        self.audit.close()


class AuditItem(pytest.Item):
    def __init__(self, *, marker: str, test: Callable[[], object], **arguments: Any) -> None:
        super().__init__(**arguments)
        self.add_marker(marker)
        self.test = test

    def runtest(self) -> None:
        self.test()

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.name}: {self.name}"
