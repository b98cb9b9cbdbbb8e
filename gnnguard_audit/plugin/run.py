"""The audits of one pytest run. Their reports are written once, at its end, whatever the outcome.

Under pytest-xdist the workers send what they have with each test's result, and the controller writes.
"""

import base64
import os
import pickle
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from gnnguard_audit.errors import AuditError, describe
from gnnguard_audit.plugin import options
from gnnguard_audit.report.folders import Folders

if TYPE_CHECKING:
    from gnnguard_audit.audit import Audit, Request
    from gnnguard_audit.evidence.keys import Key
    from gnnguard_audit.evidence.store import Store
    from gnnguard_audit.findings.report import Report

NAME = "gnnguard-run"
Part = tuple[Path, "Report"]  # the file that asked for an audit, and one process's findings


def run_of(config: pytest.Config) -> "Run":
    run = config.pluginmanager.get_plugin(NAME)
    assert isinstance(run, Run)
    return run


class Run:
    def __init__(self, config: pytest.Config) -> None:
        self.config, self.runtime = config, options.runtime(config)
        self.is_worker = hasattr(config, "workerinput")
        self._id = vars(config)["workerinput"][NAME] if self.is_worker else os.urandom(8).hex()
        self._audits: dict[Path, list[Audit]] = {}
        self._refused: list[Part] = []
        self._selected: set[Path] = set()
        self._received: dict[object, list[Part]] = {}
        self._item: pytest.Item | None = None
        self._written: dict[Path, Report] = {}
        self._index: Path | None = None
        self._errors: list[str] = []

    @cached_property
    def _folders(self) -> Folders:
        return Folders(options.reports_folder(self.config))

    @cached_property
    def _store(self) -> "Store | None":
        from gnnguard_audit.evidence.store import Store

        folder = options.evidence_folder(self.config)
        return Store(folder, self._id) if folder else None

    @cached_property
    def _key(self) -> "Key | None":
        from gnnguard_audit.evidence.keys import load_private

        path = options.key_file(self.config)
        return load_private(path) if path else None

    def begin(self, source: Path, request: "Request") -> "Audit":
        from gnnguard_audit.audit import Audit
        from gnnguard_audit.plugin.progress import TerminalProgress

        audit = Audit(request, self.runtime, TerminalProgress(self.config, request.name), self._store)
        self._audits.setdefault(source, []).append(audit)
        if self._item:  # begun by a test, which may have fetched the fixture by name
            self._selected.add(source)
        return audit

    def refuse(self, source: Path, name: str, problem: str) -> None:
        from gnnguard_audit.findings.report import Report

        self._refused.append((source, Report(name=name, problem=problem)))

    def folder(self, source: Path, report: "Report") -> Path:
        return self._folders.claim(source, report.name, report.hashes)

    def record(self, **properties: object) -> None:
        """For `--junitxml`."""
        if self._item:
            self._item.user_properties += [pair for pair in properties.items() if pair[1] is not None]

    def shown(self, path: Path) -> Path:
        start = self.config.invocation_params.dir.resolve()
        return path.relative_to(start) if path.is_relative_to(start) else path

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """Old reports go before any work begins, so not even a killed run leaves one to pass for its own."""
        if not (self.config.getoption("collectonly") or self.config.getoption("setuponly", False)):
            refused = {source for source, _ in self._refused}
            items = [
                item
                for item in session.items
                if item.path in self._audits or "gnnguard" in getattr(item, "fixturenames", ())
            ]
            self._selected = refused | {item.path for item in items if not item.get_closest_marker("skip")}
            try:
                if self._selected:
                    _ = self._key  # a wrong one is named before the work, and not after it
                self._folders.clear(refused | {item.path for item in items})
                for source, report in self._parts():
                    self.folder(source, report)
            except AuditError as error:
                self._selected = set()
                raise pytest.UsageError(str(error)) from None
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._item = item

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, Any]:
        result = yield
        if item.path in self._selected:
            if call.when == "setup" and call.excinfo and hasattr(item.parent, "audit"):
                self._audits[item.path][0].add(problem=f"Its set-up stopped: {call.excinfo.value}")
            if self.is_worker:
                result.gnnguard = self._packed(item.path)
        return result

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self.is_worker and hasattr(report, "gnnguard"):
            self._receive(report.gnnguard)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[NAME] = self._id

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        for packed in getattr(node, "workeroutput", {}).get("gnnguard", ()):
            self._receive(packed)

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self.is_worker:
            vars(self.config)["workeroutput"]["gnnguard"] = [
                self._packed(source) for source in self._selected
            ]
        elif parts := self._parts():
            try:
                self._write(parts, interrupted=exitstatus == pytest.ExitCode.INTERRUPTED)
            finally:
                if store := vars(self).get("_store"):
                    store.close()
            if self._errors and exitstatus == pytest.ExitCode.OK:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._written or self._errors:
            from gnnguard_audit.plugin.summary import summarize

            written = {self.shown(folder): report for folder, report in self._written.items()}
            index, store = self._index and self.shown(self._index), vars(self).get("_store")
            summarize(
                terminalreporter, written, index, self.shown(store.folder) if store else Path(), self._errors
            )

    def _parts(self) -> list[Part]:
        own = [(source, audit.report) for source, audits in self._audits.items() for audit in audits]
        received = sorted((p for parts in self._received.values() for p in parts), key=lambda p: p[0])
        return [part for part in (*own, *self._refused) if part[0] in self._selected] + received

    def _packed(self, source: Path) -> str:
        parts = [part for part in self._parts() if part[0] == source]
        sender = vars(self.config)["workerinput"]["workerid"], os.getpid(), source
        return base64.b64encode(pickle.dumps((sender, parts))).decode()

    def _receive(self, packed: str) -> None:
        # A pickle, but from a worker that this run started.
        sender, parts = pickle.loads(base64.b64decode(packed))
        self._received[sender] = parts

    def _write(self, parts: list[Part], interrupted: bool) -> None:
        from gnnguard_audit.report.writing import write_index, write_report

        whole: dict[Path, Part] = {}
        for source, part in parts:
            with self._noting_errors(part.name):
                folder = self.folder(source, part)
                whole[folder] = source, whole[folder][1].merged(part) if folder in whole else part
        for folder, (source, report) in whole.items():
            if interrupted and not report.complete and not report.problem:
                report = replace(report, problem="The run was stopped before it had finished.")
            with self._noting_errors(report.name):
                self._written[folder] = write_report(report, folder, source.parent, self._store, self._key)
        with self._noting_errors("the index"):
            self._index = write_index(self._written, self._folders.root)

    @contextmanager
    def _noting_errors(self, name: str) -> Iterator[None]:
        """A report that cannot be written fails the run, and does not cost the others theirs."""
        try:
            yield
        except Exception as error:
            why = error if isinstance(error, AuditError) else describe(error)
            self._errors.append(f"Not written in full: {name}. {why}")
