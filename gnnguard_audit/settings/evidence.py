"""Where evidence is kept, and how it is checked."""

from dataclasses import dataclass
from pathlib import Path

FOLDER = Path("gnnguard-evidence")


@dataclass(frozen=True, kw_only=True)
class Verification:
    public_key: str | None = None  # the pinned one, in hexadecimal
    bundle: Path | None = None  # the file, or its folder
    retrain: Path | None = None  # the spec
    twins: int = 5  # how many to retrain
    device: str = "cpu"
