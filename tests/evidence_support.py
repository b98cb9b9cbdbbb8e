"""Running `gnnguard verify`, the stored evidence of each format, and tampering with evidence."""

import contextlib
import io
import json
import re
import tarfile
import zipfile
from pathlib import Path

from gnnguard_audit.cli import main
from gnnguard_audit.core.storage import file_digest
from gnnguard_audit.evidence import keys
from gnnguard_audit.evidence.manifest import write_manifest
from gnnguard_audit.evidence.pieces import packed, unpacked
from gnnguard_audit.findings.evidence import BundleFile, Seal
from tests.projects import Ran

GOLDEN = Path(__file__).parent / "golden"


def golden(tmp_path_factory, name="format-1"):
    """A project as an audit of that format left it. Tests share it, so they copy what they change."""
    folder = tmp_path_factory.getbasetemp() / name
    if not folder.exists():
        with tarfile.open(GOLDEN / f"{name}.tar.xz") as archive:
            archive.extractall(folder, filter="data")
    return folder


def verify(*arguments):
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        status = main(["verify", *map(str, arguments)])
    return Ran(status, output.getvalue())


def lines(ran, word):
    """The details of the checks with that outcome, by name."""
    return dict(re.findall(rf"(?m)^  {word} +(.+?): (.*)", ran.output))


def seal(report, bundle, key=None):
    """What a dishonest auditor could do after an edit or, with another key or none, anyone."""
    (report / "manifest.sig").unlink(missing_ok=True)
    listed = bundle and BundleFile(bundle.name, file_digest(bundle))
    write_manifest(report, Seal(bundle=listed, public_key=key and keys.public_text(key)), key)


def change_report(report, change):
    change(table := json.loads((report / "report.json").read_text()))
    (report / "report.json").write_text(json.dumps(table))


def change_bundle(bundle, member, change):
    with zipfile.ZipFile(bundle) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    read, write = (json.loads, json.dumps) if member == "bundle.json" else (unpacked, packed)
    change(content := read(members[member]))
    with zipfile.ZipFile(bundle, "w") as archive:
        for name, value in (members | {member: write(content)}).items():
            archive.writestr(name, value)
