"""What both kinds of service share: a name for each request, and the reading of its answer."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnguard_audit.errors import AuditError, describe
from gnnguard_audit.hashing import digest
from gnnguard_audit.query import Query
from gnnguard_audit.tasks.base import Dataset


class Remote(ABC):
    def __init__(self, dataset: Dataset, where: object) -> None:
        self.dataset, self.where = dataset, where
        self._asked: set[str] = set()

    @abstractmethod
    def fetch(self, request: str, arguments: dict[str, Tensor], query: Query) -> Tensor:
        """[items, columns]. A request is named by its content."""

    def ask(self, query: Query) -> Tensor:
        arguments = self.dataset.task.arguments(query)
        content = digest(arguments)
        # A health probe repeats a query to see whether the answer changes, so the first repeat is a
        # request of its own.
        request = content[:24] + "-again" * (content in self._asked)
        self._asked.add(content)
        return self.fetch(request, arguments, query)

    def rows(self, query: Query, output: Tensor) -> Tensor:
        try:
            return self.dataset.task.rows(query, output)
        except (ValueError, RuntimeError) as error:
            remedy = "Give one row of numbers for each item, as a model of this task does."
            raise AuditError(self.where, str(error), remedy) from error

    def numbers(self, output: Any) -> Tensor:
        try:
            if isinstance(output, Tensor):
                return output.detach().to("cpu", torch.float32, copy=True).contiguous()
            if output is None:
                raise TypeError("it is None")
            return torch.from_numpy(np.array(output, dtype=np.float32, order="C"))
        except (TypeError, ValueError) as error:
            cause = f"its answer is no array of numbers ({describe(error)})"
            raise AuditError(self.where, cause, "Give a tensor, an array or nested lists.") from error
