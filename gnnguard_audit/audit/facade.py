"""One audit, as pytest and the commands drive it."""

import gc
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from gnnguard_audit.audit.request import Loading, OpenSuspect, Request
from gnnguard_audit.core.errors import AuditError, describe
from gnnguard_audit.core.importing import import_libraries
from gnnguard_audit.core.recent import forget_recent
from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.context import Origin
from gnnguard_audit.findings.ownership import OwnershipFinding, Verdict
from gnnguard_audit.findings.report import Cost, Report
from gnnguard_audit.findings.texts import without_seed
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.sources import SuspectSource
from gnnguard_audit.settings.spec import Spec

if TYPE_CHECKING:
    from pandas import DataFrame

    from gnnguard_audit.case.case import Case
    from gnnguard_audit.core.dataset import Dataset
    from gnnguard_audit.core.model import Suspect
    from gnnguard_audit.evidence.store import Store
    from gnnguard_audit.ownership.suspects import OwnershipAudit
    from gnnguard_audit.pool.cache import Cache
    from gnnguard_audit.pool.pool import Progress
    from gnnguard_audit.privacy.checks import PrivacyAudit
    from gnnguard_audit.rerun.findings import KeptFindings
    from gnnguard_audit.usercode.reads import Reads


class Audit:
    """`report` holds all that has been found so far, failures of the audit itself included."""

    def __init__(
        self,
        request: Request,
        runtime: Runtime,
        progress: Progress | None = None,
        store: Store | None = None,
    ) -> None:
        self.request, self.runtime, self.progress, self.store = request, runtime, progress, store
        privacy = request.settings.privacy
        self._check_names(request.name, *request.suspects)
        self.report = Report(
            name=request.name,
            task=request.settings.task,
            created=datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S UTC"),
            expected=request.suspects,
            asked_checks=privacy.checks() if privacy else (),
            engagement=without_seed(request.settings.report, request.target_seed),
        )
        self.cache: Cache | None = None  # once it has been opened
        self._guarded = False
        self._reads: Reads = {}  # of the owner's code, in this process
        self._kept: KeptFindings | None = None
        self._case: Case | None = None
        self._ownership: OwnershipAudit | None = None
        self._privacy: PrivacyAudit | None = None
        self._screened: dict[str, OwnershipFinding] = {}
        # What stopped one suspect would stop the next, perhaps after the same long work.
        self._ownership_error: AuditError | None = None
        self._open_error: AuditError | None = None
        for source in request.sources:
            self.note_origin(source.name, source)

    def open(self, guarded: bool = False) -> Case:
        """Reads the data and the target now, and not when they are first needed.

        Unless it is `guarded`, as all other work is, an audit that has a seed leaves its folder as it is.
        """
        try:
            with self._working(guarded) as case:
                return case
        except Exception as error:
            self.add(problem=_why(error))
            raise

    def judge_file(self, source: SuspectSource) -> OwnershipFinding:
        """With screening, the first call judges all the spec's suspects."""
        if not self.request.settings.ownership.screening:
            return self.judge(source.name, self._opener(source), source.expect)
        if not self._screened:
            self.screen({each.name: self._opener(each) for each in self.request.sources})
        return self._screened[source.name]

    def judge(self, name: str, opened: OpenSuspect, expect: Verdict | None = None) -> OwnershipFinding:
        """A suspect's own failure is its verdict. One of the target, recipe or data raises AuditError."""
        if self.request.settings.ownership.screening:
            raise AuditError(
                name, "with `screening`, no suspect is judged alone", "Give them all to `screen`."
            )
        self._check_names(name)
        self.add(expected={name: expect})
        return self._judged({name: opened})[name]

    def screen(self, suspects: Mapping[str, OpenSuspect]) -> dict[str, OwnershipFinding]:
        """As `judge`, for all the suspects of an audit with `screening`."""
        if self._screened or not self.request.settings.ownership.screening:
            remedy = 'Give `ownership={"screening": True}`, and all the suspects in one call.'
            raise AuditError(self.request.name, "it has no `screening`, or has been screened already", remedy)
        self._check_names(*suspects)
        self.add(expected={name: self.report.expected.get(name) for name in suspects})
        self._screened = self._judged(suspects)
        return self._screened

    def check(self, name: str) -> Check:
        """One of the names in `report.asked_checks`. Raises AuditError if it cannot be carried out."""
        try:
            with self._working() as case:
                check = self._checked(case, name)
        except Exception as error:
            self.add(checks=(Check(name, False, _why(error)),))
            raise
        self.add(checks=(check,))
        return check

    def scores(self) -> DataFrame:
        """Per-item privacy scores. They say who is exposed, so no report holds them."""
        with self._working() as case, self._privacy_audit(case) as privacy:
            return privacy.scores()

    def add(self, **found: Any) -> None:
        self.report = self.report.merged(
            Report(name=self.report.name, **without_seed(found, self.request.target_seed))
        )

    def note_origin(self, suspect: str, given: Origin) -> None:
        origin = Origin(obtained_from=given.obtained_from, obtained_on=given.obtained_on)
        self.add(origins={suspect: origin})

    def close(self) -> None:
        """Frees the data and the models. More work would load them again."""
        if self._case:
            self._case.pool.close()
        worked = bool(self._ownership or self._privacy)
        self._case = self._ownership = self._privacy = self._kept = None
        # A traceback holds the variables of all its frames.
        for error in filter(None, (self._open_error, self._ownership_error)):
            error.__traceback__ = error.__cause__ = error.__context__ = None
        forget_recent()
        if worked:
            # An audit's parts refer to each other, and Python does not see how large their tensors are.
            gc.collect()

    def end(self) -> None:
        """As `close`, and frees the data and the target that it was handed too. Only its report is left."""

        def load(_: Runtime) -> Loading:
            raise AuditError(self.request.name, "the audit has ended", "Begin another.")

        self.request = replace(self.request, load=load)
        self.close()

    def _check_names(self, *names: str) -> None:
        """Names stand in reports, in their folders and in the ids of tests, where nothing can hide a seed."""
        for name in names:
            if (shown := without_seed(name, self.request.target_seed)) != name:
                remedy = "Rename that suspect or spec, since its name would stand in the report."
                raise AuditError(shown, "this name holds the owner's secret seed", remedy)

    def _opener(self, source: SuspectSource) -> OpenSuspect:
        @contextmanager
        def opened(dataset: Dataset, runtime: Runtime) -> Iterator[Suspect]:
            from gnnguard_audit.case.loading import open_suspect
            from gnnguard_audit.evidence.provenance import suspect_code

            recipe = self._case.target.recipe if self._case else None
            with open_suspect(source, dataset, self.request.folder, runtime, recipe) as suspect:
                self.add(suspect_code={source.name: suspect_code(source, self.request.folder)})
                yield suspect

        return opened

    def _judged(self, suspects: Mapping[str, OpenSuspect]) -> dict[str, OwnershipFinding]:
        try:
            with self._working() as case:
                findings = self._judge(case, suspects)
        except Exception as error:
            failed = (
                OwnershipFinding(suspect=n, verdict="inconclusive", reason=_why(error)) for n in suspects
            )
            self.add(ownership=tuple(failed))
            raise
        self.add(ownership=tuple(findings))
        return {finding.suspect: finding for finding in findings}

    def _judge(self, case: Case, suspects: Mapping[str, OpenSuspect]) -> list[OwnershipFinding]:
        from gnnguard_audit.case.loading import opened_in_turn

        if self._ownership_error:
            raise self._ownership_error
        openers = {name: partial(opened, case.dataset, self.runtime) for name, opened in suspects.items()}
        try:
            with closing(opened_in_turn(openers)) as in_turn:
                opened = map(self._described, in_turn)
                if not self.request.settings.ownership.screening:
                    return [self._judge_alone(case, suspect) for suspect in opened]
                findings = self._ownership_audit(case, len(suspects)).screen(opened)
            for name in suspects:
                self._record(case, name)
            return findings
        except AuditError as error:
            self._ownership_error = error
            raise

    def _described(self, suspect: Suspect) -> Suspect:
        self.add(suspect_descriptions={suspect.name: suspect.description})
        return suspect

    def _judge_alone(self, case: Case, suspect: Suspect) -> OwnershipFinding:
        from gnnguard_audit.rerun.inputs import of_suspect

        kept = self._kept_findings(case)
        source = next((each for each in self.request.sources if each.name == suspect.name), None)
        key = of_suspect(suspect, source, case, self.report) if kept and source else None
        if kept and key and (earlier := kept.verdict(key)):
            self.add(recording=earlier[1])
            return earlier[0]
        audit = self._ownership_audit(case)
        finding = audit.judge(suspect)
        self._record(case, suspect.name)
        # A query that failed, as for want of time or memory, may be answered the next time.
        heard = audit.answers_by_suspect.get(suspect.name)
        sound = heard and not heard.facts.failures and all(c.passed is not False for c in heard.facts.health)
        if kept and key and sound:
            kept.keep_verdict(key, finding, self.report.recording)
        return finding

    def _ownership_audit(self, case: Case, screened: int = 0) -> OwnershipAudit:
        from gnnguard_audit.ownership.suspects import OwnershipAudit

        self._ownership = self._ownership or OwnershipAudit(case, self.request.settings.ownership, screened)
        return self._ownership

    def _record(self, case: Case, name: str) -> None:
        from gnnguard_audit.evidence.recorder import record

        audit = self._ownership_audit(case)
        if self.store and name in audit.answers_by_suspect:
            self.add(recording=record(audit, name, self.store, self.report.recording))

    def _checked(self, case: Case, name: str) -> Check:
        names = (*(check.name for check in self.report.checks), name)
        kept = None if name == "scores" else self._kept_findings(case)  # that one writes a file
        if kept and (earlier := kept.check(names)):
            self.add(privacy=earlier[1])
            return earlier[0]
        with self._privacy_audit(case) as privacy:
            check = privacy.check(name)
        if kept:
            kept.keep_check(names, check, privacy.finding())
        return check

    def _kept_findings(self, case: Case) -> KeptFindings | None:
        """For a spec alone: no hash covers all the code of a model in memory, or of a trusted file."""
        from gnnguard_audit.rerun.findings import KeptFindings

        spec = self.request.settings
        if self._kept is None and isinstance(spec, Spec) and not spec.target.trust:
            with suppress(AuditError):  # a target that cannot answer is named by the work itself
                self._kept = KeptFindings(case, self.report, spec, self._reads, self.store)
        return self._kept

    @contextmanager
    def _privacy_audit(self, case: Case) -> Iterator[PrivacyAudit]:
        from gnnguard_audit.privacy.checks import PrivacyAudit

        if (settings := self.request.settings.privacy) is None:
            raise AuditError(self.request.name, "it has no privacy settings", "Give `privacy={}`, or limits.")
        self._privacy = self._privacy or PrivacyAudit(case, settings)
        try:
            yield self._privacy
        finally:
            self.add(privacy=self._privacy.finding())

    @contextmanager
    def _working(self, guarded: bool = True) -> Iterator[Case]:
        """The case, with the work that is done on it counted."""
        import_libraries("gnnguard_audit.case.sources")
        from gnnguard_audit.pool.pool import WorkDone
        from gnnguard_audit.usercode.reads import collecting

        began, spent = time.perf_counter(), WorkDone()
        try:
            if guarded and not self._guarded:
                self._guard_secrets()
            with collecting(self._reads):
                self._case = self._case or self._opened_once()
                self._case.pool.cost, self.cache = spent, self._case.pool.cache
                yield self._case
        finally:
            self.add(cost=Cost(time.perf_counter() - began, spent.models_trained, spent.epochs_trained))

    def _guard_secrets(self) -> None:
        from gnnguard_audit.confidential import keep_out_of_git

        request = self.request
        keep_out_of_git(request.folder, request.settings, request.sources, self.runtime.cache)
        self._guarded = True

    def _opened_once(self) -> Case:
        """A script may take hours to fail, so no second test waits for the same error."""
        from gnnguard_audit.audit.opening import open_case

        if self._open_error:
            raise self._open_error
        try:
            case, facts = open_case(self.request, self.runtime, self.progress)
        except AuditError as error:
            self._open_error = error
            raise
        self.add(**facts)
        return case


def _why(error: Exception) -> str:
    if isinstance(error, AuditError):
        return str(error)
    return (
        f"The audit stopped at an unexpected error ({describe(error)}). The test's output has its traceback."
    )
