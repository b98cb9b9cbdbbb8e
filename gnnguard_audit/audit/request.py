"""What an audit is asked to do."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gnnguard_audit.findings.ownership import Verdict
from gnnguard_audit.registration.files import record_path
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.sources import DataSource, SuspectSource
from gnnguard_audit.settings.spec import Asked, Spec

if TYPE_CHECKING:
    from gnnguard_audit.case.case import Target
    from gnnguard_audit.core.dataset import Dataset
    from gnnguard_audit.core.model import Suspect

type Loading = tuple[Dataset, Callable[[Dataset], Target]]  # the data, and what opens the target on it
OpenSuspect = Callable[["Dataset", Runtime], AbstractContextManager["Suspect"]]


@dataclass(frozen=True, kw_only=True)
class Request:
    """An audit that has not begun."""

    name: str
    settings: Asked
    folder: Path  # what its paths are relative to
    load: Callable[[Runtime], Loading]
    suspects: Mapping[str, Verdict | None]  # those known so far, and the verdicts expected of them
    target_seed: int | None = None  # no message may hold it
    data: DataSource | None = None  # of a spec that has no script
    sources: tuple[SuspectSource, ...] = ()  # of a spec
    record: Path | None = None  # where a spec's record lies, if it has one

    @staticmethod
    def of(spec: Spec, name: str, folder: Path) -> Request:
        def load(runtime: Runtime) -> Loading:
            from gnnguard_audit.case.sources import Sources

            sources = Sources(spec, folder, runtime)
            return sources.dataset(), sources.target

        suspects = {suspect.name: suspect.expect for suspect in spec.suspects}
        return Request(
            name=name,
            settings=spec,
            folder=folder,
            load=load,
            suspects=suspects,
            target_seed=spec.target.seed,
            data=None if spec.target.script else spec.data,
            sources=spec.suspects,
            record=record_path(folder, name),
        )
