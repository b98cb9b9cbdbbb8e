"""A job is a pure function of a data set and its own fields, so its result can be cached under their hash."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Protocol, Self

import torch

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.hashing import digest, field_values
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.models.blueprint import Blueprint, Checkpoint
from gnnguard_audit.models.module import ModuleModel


@dataclass(frozen=True)
class Result:
    tensors: Tensors
    epochs: int | None = None  # set where a model was trained


@dataclass(frozen=True)
class JobContext:
    """What a job works with."""

    dataset: Dataset
    device: torch.device
    inputs: Mapping[str, Tensors]  # the results of the jobs that it needs, by their digests

    def result(self, job: Job) -> Tensors:
        return self.inputs[job.digest]

    def model(self, job: ModelJob) -> ModuleModel:
        return Checkpoint(job.blueprint, self.result(job)).load(self.dataset, self.device)


@dataclass(frozen=True)
class Job(ABC):
    """A subclass is a frozen dataclass whose fields hold all that decides its result."""

    trains: ClassVar[bool] = False

    @cached_property
    def digest(self) -> str:
        return digest(type(self).__name__, field_values(self))

    def needs(self) -> Sequence[Job]:
        return ()

    @abstractmethod
    def run(self, context: JobContext) -> Result: ...

    def stack_key(self) -> Hashable:
        """Jobs with the same key, other than None, may be given to `run_stack` together."""
        return None

    @classmethod
    def run_stack(cls, jobs: Sequence[Self], context: JobContext) -> list[Result]:
        return [job.run(context) for job in jobs]


@dataclass(frozen=True)
class ModelJob(Job):
    """Its result is the weights of a module that `blueprint` builds."""

    trains = True
    blueprint: Blueprint


@dataclass(frozen=True)
class ExistingModel(ModelJob):
    """A model that exists already, such as the target. Its weights are never written to the cache."""

    trains = False
    weights: Tensors = field(compare=False, repr=False)

    def run(self, context: JobContext) -> Result:
        return Result(self.weights)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExistingModel) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __reduce__(self) -> tuple[object, ...]:
        # Many jobs descend from it, and those that need its weights are sent them as an input.
        return type(self), (self.blueprint, {}), {"digest": self.digest}


@dataclass(frozen=True, eq=False)
class QueryOnlyModel(ExistingModel):
    """A model that can only be queried. In place of weights it has "logits": its answers on
    `Dataset.graph`."""


class Edit(Hashable, Protocol):
    """A change to the data for one job, as a frozen dataclass. It keeps the task and the head."""

    def __call__(self, dataset: Dataset) -> Dataset: ...
