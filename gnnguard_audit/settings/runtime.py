"""Where the work is done. None of this changes a finding."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Runtime:
    cache: Path = Path(".gnnguard-cache")
    workers: int | None = None  # default: the usable cores, as far as the memory allows
    device: str = "cpu"
    scheduler: str | None = None  # the address of a Dask scheduler
