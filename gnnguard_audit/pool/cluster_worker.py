"""What runs on a Dask worker. The scheduler imports this too, so torch is imported only to run a job."""

import functools
import io
import multiprocessing
import pickle
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gnnguard_audit.core.errors import AuditError

# A job takes over its process: the generators, the working folder and the imports.
_ONE_AT_A_TIME = threading.Lock()
# A parcel is sent to a worker once. This one is the data, and a code's files are named by its digest.
DATA = "data"


@dataclass(frozen=True)
class Visit:
    """One pool's use of the cluster."""

    name: str
    where: str
    device: str
    versions: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Lacking:
    """A worker's answer to a task whose parcels it has not been sent yet."""

    worker: str
    names: list[str]


class _Stay:
    """A visit's data and files on this worker."""

    def __init__(self) -> None:
        self.folder = tempfile.TemporaryDirectory(prefix="gnnguard-", ignore_cleanup_errors=True)
        self.dataset: Any = None
        self.unpacked: set[str] = set()

    def place(self, path: Path) -> Path:
        return Path(self.folder.name).resolve().joinpath(*path.parts[1:])

    def unpack(self, name: str, parcel: bytes) -> None:
        """Pickles, but a Dask worker runs whatever its scheduler's clients send in any case."""
        import torch

        if name == DATA:
            self.dataset = torch.load(io.BytesIO(parcel), weights_only=False)
        else:
            for path, content in pickle.loads(parcel).items():
                self.place(path).parent.mkdir(parents=True, exist_ok=True)
                self.place(path).write_bytes(content)
        self.unpacked.add(name)


@functools.lru_cache(maxsize=2)
def _stay(visit: Visit) -> _Stay:
    from gnnguard_audit.pool.versions import versions
    from gnnguard_audit.pool.workers import check_device

    for (name, there), (_, here) in zip(versions(), visit.versions, strict=True):
        if there != here:
            cause = f"a worker has {name} {there} and this machine has {here}, so their models would differ"
            raise AuditError(
                visit.where, cause, "Install the same versions on both, and restart the workers."
            )
    check_device(visit.device)
    # The owner's DataLoader may start processes, which Dask's workers are otherwise not allowed.
    multiprocessing.current_process().daemon = False
    return _Stay()


def run(visit: Visit, needed: list[str], parcels: dict[str, bytes], task: bytes) -> Any:
    """The jobs' results, what is `Lacking`, or their AuditError: Dask would log that as a failure of its
    own."""
    from distributed import get_worker

    with _ONE_AT_A_TIME:
        try:
            stay = _stay(visit)
            for name in parcels.keys() - stay.unpacked:
                stay.unpack(name, parcels[name])
            if lacking := [name for name in needed if name not in stay.unpacked]:
                return Lacking(get_worker().address, lacking)
            return _run(stay, visit.device, task)
        except AuditError as error:
            return AuditError(error.where, error.cause, error.remedy)


def _run(stay: _Stay, device: str, task: bytes) -> Any:
    from gnnguard_audit.pool.workers import work

    sent, jobs, inputs = pickle.loads(task)
    codes = [code.moved(stay.place) for code in sent]
    for code in codes:
        code.folder.mkdir(parents=True, exist_ok=True)

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return codes[index]

    return work(stay.dataset, device, Unpacker(io.BytesIO(jobs)).load(), inputs)
