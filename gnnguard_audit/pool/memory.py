"""The memory that this process and its workers may still take. In a container that is less than the host
has free."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class _Controller(NamedTuple):
    """Where one version of cgroups keeps its figures."""

    mount: str
    limits: tuple[str, ...]
    usage: str
    reclaimable: str  # the line of memory.stat for cached files that the kernel drops first


_V1 = _Controller("memory", ("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_inactive_file")
_V2 = _Controller("", ("memory.max", "memory.high"), "memory.current", "inactive_file")


def free_memory() -> int:
    """In bytes: the least that the host, this process's cgroup or any cgroup above it has left."""
    return max(0, min([psutil.virtual_memory().available, *_left_in_cgroups()]))


def held_by_workers() -> int:
    """By those that an earlier pool has left running."""
    held = 0
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if is_worker(child):
                held += child.memory_full_info().uss
    return held


def is_worker(child: psutil.Process) -> bool:
    return any("LokyProcess" in word for word in child.cmdline())


def _left_in_cgroups() -> Iterator[int]:
    for line in _text(MEMBERSHIP).splitlines():
        _, names, group = line.split(":", 2)
        if names and "memory" not in names.split(","):
            continue
        controller, own = _V1 if names else _V2, Path(group.lstrip("/"))
        # A container may be told the host's name for its cgroup, and have that cgroup mounted as the root.
        for folder in (CGROUPS / controller.mount / above for above in (own, *own.parents)):
            # No limit is written as "max", or as a number beyond any host's memory.
            limits = [int(text) for name in controller.limits if (text := _text(folder / name)).isdigit()]
            if limits:
                yield min(limits) - _used(folder, controller)


def _used(folder: Path, controller: _Controller) -> int:
    counts = dict(line.partition(" ")[::2] for line in _text(folder / "memory.stat").splitlines())
    return max(0, int(_text(folder / controller.usage) or 0) - int(counts.get(controller.reclaimable, 0)))


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""
