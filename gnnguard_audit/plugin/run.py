"""The audits of one pytest run. Their reports are written once, at its end, whatever the outcome.

Under pytest-xdist the workers send what they have with each test's result, and the controller writes.
"""

import base64
import os
import pickle
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from gnnguard_audit.core.errors import AuditError, describe
from gnnguard_audit.plugin import options
from gnnguard_audit.report.folders import Folders

if TYPE_CHECKING:
    from gnnguard_audit.audit import Audit, Request
    from gnnguard_audit.evidence.keys import Key
    from gnnguard_audit.evidence.store import Store
    from gnnguard_audit.findings.report import Report
    from gnnguard_audit.report.gallery import Keeper

NAME = "gnnguard-run"
Part = tuple[Path, "Report"]  # the file that asked for an audit, and one process's findings


def run_of(config: pytest.Config) -> Run:
    run = config.pluginmanager.get_plugin(NAME)
    assert isinstance(run, Run)
    return run


def _uses_fixture(item: pytest.Item) -> bool:
    return "gnnguard" in getattr(item, "fixturenames", ())


class Run:
    def __init__(self, config: pytest.Config) -> None:
        self.config, self.runtime = config, options.runtime(config)
        self.is_worker = hasattr(config, "workerinput")
        self._id = vars(config)["workerinput"][NAME] if self.is_worker else os.urandom(8).hex()
        self._audits: dict[Path, list[Audit]] = {}
        self._refused: list[Part] = []
        self._uncollected: set[Path] = set()
        self._left_out: set[pytest.Item] = set()  # tests of audits in memory, until they are run
        self._started = False
        self._selected: set[Path] = set()
        self._vacated: set[Path] = set()
        self._received: dict[object, list[Part]] = {}
        self._item: pytest.Item | None = None
        self._written: dict[Path, Report] = {}
        self._index: Path | None = None
        self._errors: list[str] = []

    @cached_property
    def _folders(self) -> Folders:
        return Folders(options.reports_folder(self.config))

    @cached_property
    def _store(self) -> Store | None:
        from gnnguard_audit.evidence.store import Store

        folder = options.evidence_folder(self.config)
        return Store(folder, self._id) if folder else None

    @cached_property
    def _key(self) -> Key | None:
        from gnnguard_audit.core.gitignore import ignore_file, in_repository
        from gnnguard_audit.evidence.keys import load_private

        if (path := options.key_file(self.config)) is None:
            return None
        key = load_private(path)
        if path.is_relative_to(self.config.rootpath.resolve()) or in_repository(path.parent):
            ignore_file(path)
        return key

    def begin(self, source: Path, request: Request) -> Audit:
        from gnnguard_audit.audit import Audit
        from gnnguard_audit.plugin.progress import TerminalProgress

        audit = Audit(request, self.runtime, TerminalProgress(self.config, request.name), self._store)
        self._audits.setdefault(source, []).append(audit)
        if self._item:  # begun by a test, which may have fetched the fixture by name
            if source not in self._selected:
                self._vacate({source}, audited=True)
            self._selected.add(source)
        return audit

    def refuse(self, source: Path, name: str, problem: str) -> None:
        from gnnguard_audit.findings.report import Report

        self._refused.append((source, Report(name=name, problem=problem)))

    def folder(self, source: Path, report: Report) -> Path:
        return self._folders.claim(source, report.name, report.hashes)

    def record(self, **properties: object) -> None:
        """For `--junitxml`."""
        if self._item:
            self._item.user_properties += [pair for pair in properties.items() if pair[1] is not None]

    def shown(self, path: Path) -> Path:
        start = self.config.invocation_params.dir.resolve()
        return path.relative_to(start) if path.is_relative_to(start) else path

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        result = yield
        if not result.passed:
            self._uncollected.add(collector.path)
        return result

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._left_out.update(filter(_uses_fixture, items))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            self._start(session.items)
        except AuditError as error:
            raise pytest.UsageError(
                f"{error} Nothing was audited, so any report is from an earlier run."
            ) from None
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._item = item
        self._left_out.discard(item)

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
        packs, vacated = getattr(node, "workeroutput", {}).get("gnnguard", ((), ()))
        self._vacated.update(map(Path, vacated))
        for packed in packs:
            self._receive(packed)

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if not self._started:  # pytest gave up while it was collecting
            with self._noting_errors("the reports"):
                self._start([])
        # Unlike a spec, a file of tests does not say beforehand which suspects it has.
        for source in {item.path for item in self._left_out}:
            for audit in self._audits.get(source, ()):
                audit.add(problem=f"Some tests of {source.name} were not run.")
        if self.is_worker:
            packs = [self._packed(source) for source in self._selected]
            vars(self.config)["workeroutput"]["gnnguard"] = packs, list(map(str, self._vacated))
        elif parts := self._parts():
            try:
                self._write(parts, interrupted=exitstatus == pytest.ExitCode.INTERRUPTED)
            except KeyboardInterrupt:
                self._errors.append("The run was stopped while its reports were being written.")
                session.exitstatus = pytest.ExitCode.INTERRUPTED
            finally:
                if store := vars(self).get("_store"):
                    store.close()
            with self._noting_errors("the index"):
                self._write_index()
            if self._errors and session.exitstatus == pytest.ExitCode.OK:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._written or self._vacated or self._errors:
            from gnnguard_audit.plugin.summary import summarize

            reports = {**self._written, **dict.fromkeys(sorted(self._vacated - self._written.keys()))}
            evidence = store.folder if (store := vars(self).get("_store")) else Path()
            summarize(terminalreporter, reports, self._index, evidence, self._errors, self.shown)

    def _start(self, items: Sequence[pytest.Item]) -> None:
        self._started = True
        if self.config.getoption("collectonly") or self.config.getoption("setuponly", False):
            return
        items = [item for item in items if item.path in self._audits or _uses_fixture(item)]
        if not self.is_worker:  # a worker runs only its share
            self._left_out.update(filter(_uses_fixture, items))
        refused = {source for source, _ in self._refused}
        selected = refused | {item.path for item in items if not item.get_closest_marker("skip")}
        self._vacate(refused | self._uncollected | {item.path for item in items}, audited=bool(selected))
        for source in refused:  # no audit begins that would see to it
            from gnnguard_audit.settings.secrets_file import SecretsFile

            with suppress(AuditError, OSError):
                SecretsFile(source.parent).protect()
        for source, report in self._refused + self._own():
            if source in selected:
                self.folder(source, report)
        self._selected = selected

    def _vacate(self, sources: set[Path], audited: bool) -> None:
        """Old reports move before any work, so not even a killed run leaves one to pass for its own."""
        if audited or self._folders.of(sources):
            _ = self._key, self._store  # a wrong flag is named before anything moves
            self._vacated.update(self._folders.vacate(sources))
            self._write_index()

    def _own(self) -> list[Part]:
        return [(source, audit.report) for source, audits in self._audits.items() for audit in audits]

    def _parts(self) -> list[Part]:
        received = sorted((p for parts in self._received.values() for p in parts), key=lambda p: p[0])
        return [part for part in self._own() + self._refused if part[0] in self._selected] + received

    def _packed(self, source: Path) -> str:
        parts = [part for part in self._parts() if part[0] == source]
        sender = vars(self.config)["workerinput"]["workerid"], os.getpid(), source
        return base64.b64encode(pickle.dumps((sender, parts))).decode()

    def _receive(self, packed: str) -> None:
        # A pickle, but from a worker that this run started.
        sender, parts = pickle.loads(base64.b64decode(packed))
        self._received[sender] = parts

    def _write(self, parts: list[Part], interrupted: bool) -> None:
        from gnnguard_audit.report.writing import write_report

        whole: dict[Path, Part] = {}
        for source, part in parts:
            with self._noting_errors(part.name):
                folder = self.folder(source, part)
                whole[folder] = source, whole[folder][1].merged(part) if folder in whole else part
        for folder, (source, report) in whole.items():
            if interrupted and not report.complete and not report.problem:
                report = replace(report, problem="The run was stopped before it had finished.")
            noting_errors = partial(self._noting_errors, report.name)
            with noting_errors():
                with self._folders.replacing(folder, source) as draft:
                    report = write_report(
                        report,
                        draft,
                        source.parent,
                        self._store,
                        self._key,
                        noting_errors,
                        self._keeper(source),
                    )
                self._written[folder] = report

    def _keeper(self, source: Path) -> Keeper | None:
        """An xdist controller has opened no audit, and imports no torch for the sake of its charts."""
        if not (cache := next((a.cache for a in self._audits.get(source, ()) if a.cache), None)):
            return None
        from gnnguard_audit.rerun.charts import kept_chart

        return partial(kept_chart, cache)

    def _write_index(self) -> None:
        from gnnguard_audit.report.writing import write_index

        self._index = write_index(self._written, self._folders.root)

    @contextmanager
    def _noting_errors(self, name: str) -> Iterator[None]:
        """A report that cannot be written fails the run, and does not cost the others theirs."""
        try:
            yield
        except Exception as error:
            why = error if isinstance(error, AuditError) else describe(error)
            self._errors.append(f"Not written in full: {name}. {why}")
