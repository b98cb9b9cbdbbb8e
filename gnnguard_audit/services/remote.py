"""What both kinds of service share: a name for each request, and the reading and counting of its answer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError, describe
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.core.model import Replies
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.task import as_rows

NODE_INDEX = "node_index"


@dataclass(frozen=True, eq=False)
class ServiceCall:
    """One call. Queries for other nodes of the same graph may share it, and then have its name."""

    name: str
    query: Query
    arguments: dict[str, Tensor]
    rows: int  # that it asks for


@dataclass(frozen=True, eq=False)
class Answer:
    output: Tensor
    time: float  # of the run that got it, in seconds since 1970


def rows_of(requests: Mapping[str, ServiceCall]) -> int:
    return sum({request.name: request.rows for request in requests.values()}.values())


class Remote(ABC):
    def __init__(self, dataset: Dataset, where: object) -> None:
        self.dataset, self.where = dataset, where
        self.classifies_nodes = (dataset.level.unit, dataset.level.arity) == ("node", 1)

    @abstractmethod
    def consult(
        self, queries: Mapping[str, Query], budget: int | None = None, telling: Sequence[str] = ()
    ) -> Replies:
        """Asks for at most `budget` rows. `telling` names the queries that best show a change of model."""

    def ask(self, query: Query) -> Tensor:
        [reply] = self.consult({"query": query}).answers.values()
        if isinstance(reply, AuditError):
            raise reply
        return reply

    def requests(self, queries: Mapping[str, Query], every_node: bool) -> dict[str, ServiceCall]:
        """Each is named by its content. With `every_node` it is for a row for each node of its graph."""
        requests, seen = {}, set()
        for probe, query in queries.items():
            arguments = self.dataset.level.arguments(query)
            level, rows = self.dataset.level, len(query.items)
            if every_node or not (self.classifies_nodes or level.lists_pairs(query)):
                rows = level.whole_rows(query) or rows
            elif self.classifies_nodes:
                arguments[NODE_INDEX] = query.items[:, 0].unique() - query.ends[0].start
                rows = len(arguments[NODE_INDEX])
            # A health probe repeats a query to see whether the answer changes, so the first repeat is a
            # request of its own.
            content = digest(arguments)
            requests[probe] = ServiceCall(content[:24] + "-again" * (content in seen), query, arguments, rows)
            seen.add(content)
        return requests

    def replies(
        self,
        requests: Mapping[str, ServiceCall],
        answers: Mapping[str, Answer | AuditError],
        fresh_calls: int,
    ) -> Replies:
        """`answers` are by the name of their request."""
        read: dict[str, Tensor | AuditError] = {}
        rows, times = {request.name: request.rows for request in requests.values()}, []
        for probe, request in requests.items():
            if isinstance(answer := answers[request.name], AuditError):
                read[probe] = answer
                continue
            rows[request.name] = self.count(request, answer.output)
            try:
                read[probe] = self.read(request, answer.output)
                times.append(answer.time)
            except AuditError as error:
                read[probe] = error
        answered = datetime.fromtimestamp(min(times), UTC).date().isoformat() if times else None
        return Replies(read, len(rows), sum(rows.values()), answered, fresh_calls)

    def count(self, request: ServiceCall, output: Tensor) -> int:
        """The rows that were given: one for every node may come back where fewer were asked for."""
        whole = self.dataset.level.whole_rows(request.query)
        return whole if whole and output.shape[-2:][:1] == (whole,) else request.rows

    def read(self, request: ServiceCall, output: Tensor) -> Tensor:
        """[items, columns]."""
        query, asked = request.query, request.arguments.get(NODE_INDEX)
        try:
            if asked is None or self.count(request, output) > request.rows:
                return self.dataset.level.rows(query, output)
            return as_rows(output, len(asked), "node")[
                torch.searchsorted(asked, query.items.flatten() - query.ends[0].start)
            ]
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
