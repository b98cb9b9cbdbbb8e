"""A suspect that is asked by file: one run writes the queries, and the next reads the answers."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.model import Replies
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.storage import file_digest, write_atomically
from gnnguard_audit.data.arrays import read_arrays
from gnnguard_audit.services.remote import Answer, Remote, rows_of


class Offline(Remote):
    """Two NumPy archives: the queries under `REQUEST/argument`, and each answer under `REQUEST`."""

    def __init__(self, queries: Path, answers: Path, dataset: Dataset) -> None:
        super().__init__(dataset, answers)
        self.queries, self.answers = queries, answers
        self.received = read_arrays(answers) if answers.exists() else None
        self.digest = None if self.received is None else file_digest(answers)
        self.time = 0.0 if self.received is None else answers.stat().st_mtime
        self._requests: dict[str, dict[str, Tensor]] = {}

    def consult(
        self, queries: Mapping[str, Query], budget: int | None = None, telling: Sequence[str] = ()
    ) -> Replies:
        requests = self.requests(queries, every_node=self.classifies_nodes)
        # Answers for whole graphs that are here already cost nothing more.
        here = all(request.name in (self.received or {}) for request in requests.values())
        if budget and rows_of(requests) > budget and not here:
            requests = self.requests(queries, every_node=False)
        self._requests |= {request.name: request.arguments for request in requests.values()}
        return self.replies(requests, {r.name: self._answer(r.name) for r in requests.values()}, 0)

    def _answer(self, request: str) -> Answer | AuditError:
        remedy = f"Have the queries in {self.queries} answered, save the answers here, and run again."
        if self.received is None:
            return AuditError(self.answers, "there are no answers yet", remedy)
        if request not in self.received:
            cause = (
                f"it has no answer to query {request}: it is incomplete, or it answers other queries, made"
                " with other data, settings or seed"
            )
            return AuditError(self.answers, cause, remedy)
        try:
            return Answer(self.numbers(self.received[request]), self.time)
        except AuditError as error:
            return error

    def close(self) -> None:
        """Write all the queries, unless all were answered."""
        if self._requests.keys() <= (self.received or {}).keys():
            return
        arrays: dict[str, Any] = {
            f"{request}/{name}": value.numpy()
            for request, arguments in self._requests.items()
            for name, value in arguments.items()
        }
        if self.queries.exists() and not all("/" in key for key in read_arrays(self.queries)):
            cause = "this file holds something other than queries, and was left as it is"
            raise AuditError(self.queries, cause, "Set `queries` to another name.")
        content = io.BytesIO()
        np.savez_compressed(content, **arrays)
        try:
            self.queries.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self.queries, content.getvalue())
        except OSError as error:
            cause = f"the queries cannot be written ({error.strerror})"
            raise AuditError(self.queries, cause, "Set `queries` to a place that can be written.") from error
