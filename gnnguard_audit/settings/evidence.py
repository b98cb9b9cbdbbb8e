"""Where evidence is kept, how a record is made, and how both are checked."""

from dataclasses import dataclass, field
from pathlib import Path

from gnnguard_audit.settings.runtime import Runtime

FOLDER = Path("gnnguard-evidence")


@dataclass(frozen=True, kw_only=True)
class Verification:
    public_key: str | None = None  # the pinned one, in hexadecimal
    bundle: Path | None = None  # the file, or its folder
    retrain: Path | None = None  # the spec
    twins: int = 5  # how many to retrain
    device: str = "cpu"
    root: Path | None = None  # the certificate that a record's authority is checked against
    record_key: str | None = None  # the pinned key of a record's signer


@dataclass(frozen=True, kw_only=True)
class Registering:
    train: bool = False
    key: Path | None = None  # the private one
    tsa: str | None = None  # an authority's address
    tsa_request: Path | None = None
    tsa_reply: Path | None = None
    runtime: Runtime = field(default_factory=Runtime)
