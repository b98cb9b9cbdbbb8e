"""A spec's data and target, whether functions or a script make them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gnnguard_audit.case.case import Target
from gnnguard_audit.case.loading import open_target, untrained_target
from gnnguard_audit.case.script import Watched, watched
from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.data.loading import load_dataset
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.sources import TargetSource
from gnnguard_audit.settings.spec import Spec


@dataclass(frozen=True)
class Sources:
    spec: Spec
    folder: Path
    runtime: Runtime

    @cached_property
    def script(self) -> Watched | None:
        spec = self.spec
        return watched(spec.target, spec.data, self.folder, self.runtime) if spec.target.script else None

    def dataset(self) -> Dataset:
        load = self.script.dataset if self.script else load_dataset
        return load(self.spec.task, self.spec.data, self.folder)

    def target(self, dataset: Dataset, source: TargetSource | None = None) -> Target:
        recipe = self.script.recipe if self.script else None
        target = open_target(source or self.spec.target, dataset, self.folder, self.runtime, recipe)
        if self.script and target.existing:
            self.script.confirm(target.existing.weights)
        return target

    def untrained(self, dataset: Dataset) -> Target:
        recipe = self.script.recipe if self.script else None
        return untrained_target(self.spec.target, dataset, self.folder, self.runtime, recipe)
