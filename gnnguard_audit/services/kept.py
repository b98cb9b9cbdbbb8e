"""A service's answers on disk, each with its date. They may have cost money, so none is ever dropped."""

from pathlib import Path

import safetensors.torch
import torch

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.pool.cache import SUFFIX, Cache
from gnnguard_audit.services.remote import Answer

DAY = 24 * 3600


class Kept:
    """Answers are kept by the suspect's name and the client's code, so two services never share one."""

    def __init__(self, folder: Path, name: str, code: str) -> None:
        self.service = name, code
        # Tried now, so that no answer is paid for and then lost.
        try:
            self.files = Cache(folder.resolve())
            if self.files.read("writable") is None:
                self.files.write("writable", b"")
        except AuditError as error:
            remedy = "Set `answers` to a folder that can be written."
            raise AuditError(folder, "the service's answers cannot be kept here", remedy) from error

    def read(self, request: str) -> Answer | None:
        key = digest(*self.service, request)
        if (content := self.files.read(key)) is None:
            return None
        stored = safetensors.torch.load(content)
        if "time" in stored:
            return Answer(stored["answer"], float(stored["time"]))
        # Without a time of its own it has its file's day, and the answers of one day count as one run's.
        return Answer(stored["answer"], (self.files.folder / f"{key}{SUFFIX}").stat().st_mtime // DAY * DAY)

    def write(self, request: str, answer: Answer) -> None:
        key = digest(*self.service, request)
        if earlier := self.read(request):
            self._write(f"{key}-{digest(earlier)[:12]}", earlier)
        self._write(key, answer)

    def _write(self, key: str, answer: Answer) -> None:
        time = torch.tensor(answer.time, dtype=torch.float64)
        self.files.write(key, safetensors.torch.save({"answer": answer.output, "time": time}))
