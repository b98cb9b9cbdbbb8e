"""A reference model's answers, as a job: they are then computed by the workers, and only once."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.recent import recent
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.pool.job import Job, JobContext, ModelJob, Result


class Questions(Hashable, Protocol):
    """Named queries that follow from a data set, as a frozen dataclass."""

    def queries(self, dataset: Dataset) -> Mapping[str, Query]: ...


@recent
def queries_of(questions: Questions, dataset: Dataset) -> Mapping[str, Query]:
    return questions.queries(dataset)


@dataclass(frozen=True)
class Ask(Job):
    """[items, width] logits for each query."""

    model: ModelJob
    questions: Questions

    def needs(self) -> Sequence[Job]:
        return [self.model]

    @torch.no_grad()
    def run(self, context: JobContext) -> Result:
        return Result(self.answers(context.model(self.model)))

    def answers(self, model: ModuleModel) -> Tensors:
        return {name: model.logits(q) for name, q in queries_of(self.questions, model.dataset).items()}
