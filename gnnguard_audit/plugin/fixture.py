"""The `gnnguard` fixture: a spec's audits and reports, over models and data in memory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from gnnguard_audit.audit import Audit, OpenSuspect, Request
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.outputs import Output
from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.context import Origin
from gnnguard_audit.findings.ownership import OwnershipFinding, Verdict
from gnnguard_audit.findings.report import Report
from gnnguard_audit.plugin.outcomes import Outcomes
from gnnguard_audit.plugin.run import Run
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.settings.secrets_file import SecretsFile
from gnnguard_audit.settings.sources import SuspectSource
from gnnguard_audit.settings.spec import Asked, sending_problems
from gnnguard_audit.settings.validation import validated

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import nn

Table = Mapping[str, Any]  # with the keys of the spec's table of that name


@dataclass(frozen=True, kw_only=True)
class _AuditArguments(Asked):
    name: str = field(metadata={"min_length": 1, "max_length": 100})
    architecture: Architecture | None = None
    training: Training | None = None
    target_seed: int | None = field(default=None, metadata={"ge": 0, "lt": 2**64})
    selected_from: int = field(default=1, metadata={"ge": 1})
    from_scratch: bool = False


@dataclass(frozen=True, kw_only=True)
class _SuspectArguments(Origin):
    name: str = field(metadata={"min_length": 1, "max_length": 200})
    expect: Verdict | None = None
    output: Output | None = None


class ModelAudit:
    """The audit of one target. The `assert_` methods end a test as a spec's tests end."""

    def __init__(self, outcomes: Outcomes, sending: Sequence[AuditError]) -> None:
        self._outcomes, self._audit = outcomes, outcomes.audit
        self._sending = sending  # why no function may be asked

    @property
    def report(self) -> Report:
        """All that has been found so far."""
        return self._audit.report

    def judge(
        self,
        name: str,
        suspect: nn.Module | Path | str | Callable[..., Any],
        *,
        expect: Verdict | None = None,
        output: Output | None = None,
        preprocess: Callable[[Any], Any] | None = None,
        obtained_from: str | None = None,
        obtained_on: date | str | None = None,
        **file_keys: Any,
    ) -> OwnershipFinding:
        """The finding on a module, a model file, or a function that is called as a model is.

        A file takes the other keys of `[[suspects]]` too, and its `build` may be a function.
        """
        origin = {"obtained_from": obtained_from, "obtained_on": obtained_on}
        asked = self._arguments(name, suspect, expect=expect, output=output, **origin)
        return self._audit.judge(name, self._opener(asked, suspect, preprocess, file_keys), asked.expect)

    def screen(
        self,
        suspects: Mapping[str, nn.Module | Path | str | Callable[..., Any]],
        *,
        output: Output | None = None,
        preprocess: Callable[[Any], Any] | None = None,
        obtained_from: str | None = None,
        obtained_on: date | str | None = None,
        **file_keys: Any,
    ) -> dict[str, OwnershipFinding]:
        """The findings on all the suspects of an audit with `screening`, by their names."""
        shared = {"output": output, "obtained_from": obtained_from, "obtained_on": obtained_on}
        openers = {
            name: self._opener(self._arguments(name, each, **shared), each, preprocess, file_keys)
            for name, each in suspects.items()
        }
        return self._audit.screen(openers)

    def _arguments(self, name: str, suspect: Any, **keys: Any) -> _SuspectArguments:
        from torch import nn

        is_service = callable(suspect) and not isinstance(suspect, nn.Module)
        problems = self._sending if is_service else ()
        asked = validated(_SuspectArguments, {"name": name, **keys}, "the suspect", problems)
        self._audit.note_origin(name, asked)
        return asked

    def _opener(self, asked: _SuspectArguments, suspect: Any, preprocess: Any, keys: Table) -> OpenSuspect:
        from gnnguard_audit.case.loading import suspect_from_memory

        model = Path(suspect) if isinstance(suspect, str) else suspect
        folder = self._audit.request.folder
        opened = partial(suspect_from_memory, asked.name, model, preprocess=preprocess, output=asked.output)
        if not keys:
            return lambda dataset, runtime: opened(dataset, folder, runtime)
        if not isinstance(model, Path):
            cause = f"it is no model file, and so takes no `{next(iter(keys))}`"
            raise AuditError(asked.name, cause, "Remove that argument.")
        build = keys["build"] if callable(keys.get("build")) else None
        table = {key: value for key, value in keys.items() if value is not build}
        table |= {"name": asked.name, "file": str(model), "output": asked.output}
        source = validated(SuspectSource, table, "the suspect")
        return lambda dataset, runtime: opened(dataset, folder, runtime, source=source, build=build)

    def assert_verdict(
        self, name: str, suspect: Any, *, expect: Verdict = "no-evidence", **options: Any
    ) -> OwnershipFinding:
        """`judge`, and fail the test on any other verdict than `expect`."""
        return self._outcomes.ownership(partial(self.judge, name, suspect, expect=expect, **options))

    def assert_private(self, *checks: str) -> tuple[Check, ...]:
        """Run these privacy checks, or all of them, and fail the test if any fails."""
        known = self.report.asked_checks
        if not known:
            raise AuditError(self.report.name, "it has no privacy settings", "Give `privacy={}`, or limits.")
        if unknown := [check for check in checks if check not in known]:
            raise AuditError(unknown[0], "the audit has no such check", f"Use one of: {', '.join(known)}.")
        return self._outcomes.privacy(*(checks or known))

    def scores(self) -> DataFrame:
        """Privacy scores item by item. They say who is exposed, so no report holds them."""
        return self._audit.scores()


class Auditor:
    """Begins the audits of one test file. Their paths are relative to that file, as a spec's are to it."""

    def __init__(self, run: Run, source: Path) -> None:
        self._run, self._source = run, source
        self._begun: list[Audit] = []
        self._held: WeakValueDictionary[Audit, ModelAudit] = WeakValueDictionary()

    def audit(
        self,
        name: str,
        *,
        task: str,
        data: Any,
        target: nn.Module,
        node_type: str | None = None,
        edge_type: str | tuple[str, str, str] | None = None,
        attributes: Sequence[str] = (),
        build: Callable[[], nn.Module] | None = None,
        train: Callable[[Any, Any], Any] | None = None,
        architecture: Table | None = None,
        training: Table | None = None,
        depends: Sequence[Path | str] = (),
        target_seed: int | None = None,
        selected_from: int = 1,
        from_scratch: bool = False,
        seed: int | None = None,
        ownership: Table | None = None,
        privacy: Table | None = None,
        report: Table | None = None,
    ) -> ModelAudit:
        """`data` is what a spec's `load` returns. The reports go to a folder called `name`."""
        from gnnguard_audit.case.loading import target_from_memory
        from gnnguard_audit.tasks import get_task

        clashes = [
            AuditError(own, f"`{built_in}` is given too", "Give one of them.")
            for own, built_in, both in (
                ("build", "architecture", build and architecture),
                ("train", "training", train and training is not None),
            )
            if both
        ]
        table = {
            **{"name": name, "task": task, "seed": seed, "ownership": ownership or {}, "privacy": privacy},
            **{"architecture": architecture, "training": training, "target_seed": target_seed},
            **{"selected_from": selected_from, "from_scratch": from_scratch, "report": report or {}},
        }
        asked = validated(_AuditArguments, table, f"the audit {name!r}", clashes)
        folder = self._source.parent
        if (target_seed := asked.target_seed) is None:
            target_seed = SecretsFile(folder).target_seed(name)
        open_target = partial(
            target_from_memory,
            target,
            build=build or asked.architecture,
            train=train or asked.training,
            depends=[folder / path for path in depends],
            seed=target_seed,
            selected_from=asked.selected_from,
            from_scratch=asked.from_scratch,
        )
        prepare = get_task(asked.task, node_type, edge_type, attributes).prepare
        request = Request(
            name=name,
            settings=asked,
            folder=folder,
            load=lambda runtime: (prepare(data), partial(open_target, runtime=runtime)),
            suspects={},
            target_seed=target_seed,
        )
        self._end_dropped()
        audit = self._run.begin(self._source, request)
        self._begun.append(audit)
        made = ModelAudit(Outcomes(self._run, self._source, audit), sending_problems(ownership))
        self._held[audit] = made
        # Now, so that the audit is of the target as it is now, whatever a test does to it later.
        audit.open(guarded=True)
        return made

    def close(self) -> None:
        self._end_dropped()
        for audit in self._begun:
            audit.close()

    def _end_dropped(self) -> None:
        """An audit that no test or fixture holds any longer can do no more work."""
        for audit in [audit for audit in self._begun if audit not in self._held]:
            self._begun.remove(audit)
            audit.end()
