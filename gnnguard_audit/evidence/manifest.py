"""The list of a report's files with their hashes, and its signature."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.storage import file_digest, write_atomically
from gnnguard_audit.evidence.keys import Key
from gnnguard_audit.evidence.parsing import ASK_AGAIN, record_of, table_of
from gnnguard_audit.evidence.report_files import FILES, MANIFEST, SIGNATURE, SOURCE
from gnnguard_audit.findings.evidence import BundleFile, Seal

KIND, FORMAT = "gnnguard-manifest", 1
LARGEST = 100_000


@dataclass(frozen=True, kw_only=True)
class Manifest:
    files: dict[str, str]
    bundle: BundleFile | None
    public_key: str | None

    def __post_init__(self) -> None:
        for name in (*self.files, *([self.bundle.name] if self.bundle else [])):
            if not re.fullmatch(r"\.?[\w-][\w.-]{0,200}", name, re.ASCII):
                raise ValueError(f"{name[:80]!r} is not the name of a file in one folder")
        if "report.json" not in self.files:
            raise ValueError("it does not list report.json")

    def content(self) -> bytes:
        """With a checksum, so that without a signature its own damage is not blamed on a file it lists."""
        table = {"kind": KIND, "format": FORMAT, **asdict(self)}
        table["checksum"] = hashlib.sha256(json.dumps(table).encode()).hexdigest()
        return json.dumps(table, indent=2).encode() + b"\n"


def write_manifest(folder: Path, seal: Seal, key: Key | None) -> None:
    names = [name for name in (*FILES, SOURCE) if name not in (MANIFEST, SIGNATURE)]
    files = {name: file_digest(folder / name) for name in names if (folder / name).is_file()}
    content = Manifest(files=files, bundle=seal.bundle, public_key=seal.public_key).content()
    if key:
        write_atomically(folder / SIGNATURE, key.sign(content), private=False)
    write_atomically(folder / MANIFEST, content, private=False)


def parse_manifest(content: bytes) -> Manifest:
    manifest = record_of(Manifest, table_of(content, FORMAT, MANIFEST), MANIFEST)
    if manifest.content() != content:
        raise AuditError(MANIFEST, "it was altered: it does not match its own checksum", ASK_AGAIN)
    return manifest
