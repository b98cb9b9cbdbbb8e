"""The Cora audit through `pytest`: the size of its evidence, and the CPU time of a rerun.

python -m benchmarks.speed.rerun

The first run trains what the cache lacks, which is some minutes' work at first.
"""

import resource
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.speed.project import SPEC, cora_project

REPEATS = 3


def seconds(folder: Path, *arguments: str) -> float:
    """Python's CPU time for these arguments."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def usual_seconds(folder: Path, *arguments: str) -> float:
    return statistics.median(seconds(folder, *arguments) for _ in range(REPEATS))


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.glob("gnnguard-evidence/*.bundle")) / 1e6


def main() -> None:
    folder = cora_project()
    for bundle in folder.glob("gnnguard-evidence/*.bundle"):
        bundle.unlink()
    seconds(folder, "-m", "pytest", SPEC)
    print(f"Evidence: {megabytes(folder):.1f} MB")
    seconds(folder, "-m", "pytest", SPEC, "-k", "student")
    print(f"After a run with -k: {megabytes(folder):.1f} MB")
    private = folder / "private.audit.toml"
    private.write_text((folder / SPEC).read_text() + "\n[privacy]\n")
    seconds(folder, "-m", "pytest", private.name)
    torch = usual_seconds(folder, "-c", "import torch")
    print(f"Importing torch: {torch:.1f} s")
    for spec in (SPEC, private.name):
        print(f"A rerun of {spec}: {usual_seconds(folder, '-m', 'pytest', spec) - torch:.1f} s more")


if __name__ == "__main__":
    main()
