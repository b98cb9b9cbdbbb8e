"""The bundle's file: a ZIP archive, not compressed, of one JSON index and safetensors files."""

import hashlib
import json
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from gnnguard_audit.core.errors import AuditError, describe
from gnnguard_audit.evidence.parsing import ASK_AGAIN, record_of, table_of
from gnnguard_audit.findings.evidence import BundleFile
from gnnguard_audit.findings.report import FORMAT, Report

if TYPE_CHECKING:
    from gnnguard_audit.core.model import Tensors

KIND = "gnnguard-bundle"
INDEX, LARGEST_INDEX = "bundle.json", 100_000_000


@dataclass(frozen=True, kw_only=True)
class Index:
    format: int
    seed: int
    hashes: dict[str, str]
    settings: dict[str, Any]
    terms: dict[str, Any]
    groups: list[str]
    statements: list[dict[str, Any]]
    # The groups that another bundle holds: its name, and the SHA-256 of that member.
    borrowed: dict[str, BundleFile] = field(default_factory=dict)


def _group(name: str) -> str:
    return f"groups/{name}.safetensors"


def _answers(place: int) -> str:
    return f"answers/{place}.safetensors"


def held_by(bundles: Sequence[Path], groups: Mapping[str, str]) -> dict[str, BundleFile]:
    """Those of the groups, given with their pieces, that one of these bundles holds itself."""
    found: dict[str, BundleFile] = {}
    for path in bundles:
        with suppress(AuditError), open_bundle(path) as bundle:
            own = groups.keys() & bundle.index.groups - bundle.index.borrowed.keys() - found.keys()
            same = [name for name in own if _hash(bundle.read(_group(name))) == groups[name]]
            found |= {name: BundleFile(path.name, groups[name]) for name in same}
    return dict(sorted(found.items()))


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def write_bundle(file: IO[bytes], report: Report, pieces: Path, borrowed: dict[str, BundleFile]) -> None:
    """The same bytes for the same findings, in whatever order or process they were made."""
    recording = report.recording
    assert recording is not None
    keys = [
        (finding.suspect, finding.digest)
        for finding in report.ownership
        if finding.calls or finding.fresh_calls is not None
    ]
    heard = [recording.suspects[key] for key in keys]
    index = Index(
        format=FORMAT,
        seed=recording.seed,
        hashes=dict(report.hashes),
        settings=dict(report.settings),
        terms=dict(recording.terms),
        groups=sorted(recording.groups),
        statements=[dict(stored.facts) for stored in heard],
        borrowed=borrowed,
    )
    members = {_group(name): recording.groups[name] for name in index.groups if name not in borrowed}
    members |= {_answers(place): stored.answers for place, stored in enumerate(heard)}
    table = {"kind": KIND, **vars(index), "borrowed": {name: vars(lent) for name, lent in borrowed.items()}}
    with zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date.
        archive.writestr(zipfile.ZipInfo(INDEX), json.dumps(table, indent=2, default=lambda n: n.item()))
        for name, piece in members.items():
            with (pieces / piece).open("rb") as source, archive.open(name, "w", force_zip64=True) as member:
                shutil.copyfileobj(source, member, 1 << 20)


class Bundle:
    """Nothing is unpacked to disk, and no more is read than the file and those that it borrows from hold."""

    def __init__(self, archive: zipfile.ZipFile, path: Path) -> None:
        self.name, self._folder, self._archive = path.name, path.parent, archive
        self.used: dict[str, Tensors] = {}  # the groups that have been asked for
        members = archive.infolist()
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise self._damaged("it has compressed members")
        if sum(max(m.file_size, m.compress_size) for m in members) > path.stat().st_size:
            raise self._damaged("its members claim more bytes than it has")
        if any(member.filename == INDEX and member.file_size > LARGEST_INDEX for member in members):
            raise self._damaged(f"its index is larger than {LARGEST_INDEX:,} bytes")
        self.index = index = record_of(Index, table_of(self.read(INDEX), FORMAT, self.name), self.name)
        own = (name for name in index.groups if name not in index.borrowed)
        listed = [INDEX, *map(_group, own), *map(_answers, range(len(index.statements)))]
        if sorted(listed) != sorted(archive.namelist()):
            raise self._damaged("its members are not those that its index lists")

    def group(self, name: str) -> Tensors:
        if name not in self.used:
            member, lent = _group(name), self.index.borrowed.get(name)
            self.used[name] = self._tensors(
                member, self._borrowed(member, lent) if lent else self.read(member)
            )
        return self.used[name]

    def answers(self, place: int) -> Tensors:
        """Of the suspect whose statement has that place in the index."""
        return self._tensors(_answers(place), self.read(_answers(place)))

    def _borrowed(self, member: str, lent: BundleFile) -> bytes:
        path = self._folder / lent.name
        if path.name != lent.name:
            raise self._damaged("it borrows from a bundle in another folder")
        if not path.is_file():
            cause = (
                f"it is of a part of an audit, and takes reference answers from {lent.name}, which is missing"
            )
            raise AuditError(self.name, cause, "Put that bundle beside it.")
        with open_bundle(path) as lender:
            content = lender.read(member)
        if _hash(content) != lent.sha256:
            raise AuditError(lent.name, f"its {member} is not the one that {self.name} lists", ASK_AGAIN)
        return content

    def _tensors(self, member: str, content: bytes) -> Tensors:
        from gnnguard_audit.evidence.pieces import unpacked

        try:
            return unpacked(content)
        except Exception as error:
            raise self._damaged(f"{member} is not valid ({describe(error)})") from error

    def read(self, member: str) -> bytes:
        try:
            return self._archive.read(member)
        except KeyError:
            raise self._damaged(f"it lacks {member}") from None
        except Exception as error:  # zipfile has half a dozen kinds
            raise self._damaged(f"{member} cannot be read ({describe(error)})") from error

    def _damaged(self, cause: str) -> AuditError:
        return AuditError(self.name, f"it is not a sound bundle: {cause}", ASK_AGAIN)


@contextmanager
def open_bundle(path: Path) -> Iterator[Bundle]:
    try:
        archive = zipfile.ZipFile(path)
    except Exception as error:
        raise AuditError(
            path.name, f"it is cut short, or no bundle ({describe(error)})", ASK_AGAIN
        ) from error
    with archive:
        yield Bundle(archive, path)
