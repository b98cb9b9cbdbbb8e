"""A suspect behind a Python function. Its answers may cost money, so each is kept."""

import functools
import inspect
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from gnnguard_audit.errors import AuditError
from gnnguard_audit.hashing import digest
from gnnguard_audit.models.calling import call
from gnnguard_audit.pool.cache import Cache
from gnnguard_audit.query import Query
from gnnguard_audit.services.remote import Remote
from gnnguard_audit.tasks.base import Dataset
from gnnguard_audit.usercode.base import Code


class Service(Remote):
    """Answers are kept by the suspect's name and the client's code, so two services never share one."""

    def __init__(self, name: str, code: Code, dataset: Dataset, folder: Path) -> None:
        super().__init__(dataset, code)
        self.name, self.code, self.folder = name, code, folder.resolve()
        # Tried now, so that no answer is paid for and then lost.
        try:
            self.kept = Cache(self.folder)
            if self.kept.read("writable") is None:
                self.kept.write("writable", b"")
        except AuditError as error:
            remedy = "Set `answers` to a folder that can be written."
            raise AuditError(folder, "the service's answers cannot be kept here", remedy) from error

    def fetch(self, request: str, arguments: dict[str, Tensor], query: Query) -> Tensor:
        key = digest(self.name, self.code.digest, request)
        if (content := self.kept.read(key)) is not None:
            return self.rows(query, safetensors.torch.load(content)["answer"])
        output = self._call({name: value.clone() for name, value in arguments.items()})
        rows = self.rows(query, output)
        self.kept.write(key, safetensors.torch.save({"answer": output}))
        return rows

    def _call(self, arguments: dict[str, Tensor]) -> Tensor:
        with self.code.reporting(), self.code.active() as function:
            kinds = [parameter.kind for parameter in inspect.signature(function).parameters.values()]
            if kinds == [inspect.Parameter.VAR_KEYWORD]:
                return self.numbers(function(**arguments))

            @functools.wraps(function)
            def forward(*values: Any, **named: Any) -> Tensor:
                return self.numbers(function(*values, **named))

            client = nn.Module()
            client.forward = forward
            return call(client, arguments, self.dataset.space.width)
