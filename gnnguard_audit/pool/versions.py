"""The software that a job's result depends on."""

import functools
from collections.abc import Container
from importlib import metadata
from pathlib import Path

import torch
import torch_geometric

from gnnguard_audit.core.hashing import digest
from gnnguard_audit.networks import fast

PACKAGE = Path(__file__).parents[1]
# No job runs any of these. All else counts, so that a new module cannot be forgotten.
OUTSIDE_JOBS = {
    "audit",
    "cli.py",
    "evidence",
    "forecast.py",
    "plugin",
    "registration",
    "report",
    "rerun",
    "starter",
    "verification",
}


def source_digest(package: Path, skipped: Container[str] = OUTSIDE_JOBS) -> str:
    """As text, so that a checkout with other line endings has the same."""
    files = (file.relative_to(package) for file in package.rglob("*.py"))
    return digest(
        {f.as_posix(): (package / f).read_text("utf-8") for f in files if f.parts[0] not in skipped}
    )


@functools.cache
def versions() -> tuple[tuple[str, str], ...]:
    return (
        ("torch", str(torch.__version__).partition("+")[0]),
        ("torch_geometric", torch_geometric.__version__),
        ("numba", metadata.version("numba") if fast.available() else "unused"),
        ("gnnguard-audit's source", source_digest(PACKAGE)[:16]),
    )
