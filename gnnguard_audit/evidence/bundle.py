"""The bundle's file: a ZIP archive, not compressed, of one JSON index and safetensors files."""

import json
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from gnnguard_audit.core.errors import AuditError, describe
from gnnguard_audit.evidence.parsing import ASK_AGAIN, record_of, table_of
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


def _group(name: str) -> str:
    return f"groups/{name}.safetensors"


def _answers(place: int) -> str:
    return f"answers/{place}.safetensors"


def write_bundle(file: IO[bytes], report: Report, pieces: Path) -> None:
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
    )
    members = {_group(name): recording.groups[name] for name in index.groups}
    members |= {_answers(place): stored.answers for place, stored in enumerate(heard)}
    table = {"kind": KIND, **vars(index)}
    with zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date.
        archive.writestr(zipfile.ZipInfo(INDEX), json.dumps(table, indent=2, default=lambda n: n.item()))
        for name, piece in members.items():
            with (pieces / piece).open("rb") as source, archive.open(name, "w", force_zip64=True) as member:
                shutil.copyfileobj(source, member, 1 << 20)


class Bundle:
    """Nothing is unpacked to disk, and no more is read than the file holds."""

    def __init__(self, archive: zipfile.ZipFile, path: Path) -> None:
        self.name, self._archive = path.name, archive
        self.used: dict[str, Tensors] = {}  # the groups that have been asked for
        members = archive.infolist()
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise self._damaged("it has compressed members")
        if sum(max(m.file_size, m.compress_size) for m in members) > path.stat().st_size:
            raise self._damaged("its members claim more bytes than it has")
        if any(member.filename == INDEX and member.file_size > LARGEST_INDEX for member in members):
            raise self._damaged(f"its index is larger than {LARGEST_INDEX:,} bytes")
        self.index = index = record_of(Index, table_of(self._read(INDEX), FORMAT, self.name), self.name)
        listed = [INDEX, *map(_group, index.groups), *map(_answers, range(len(index.statements)))]
        if sorted(listed) != sorted(archive.namelist()):
            raise self._damaged("its members are not those that its index lists")

    def group(self, name: str) -> Tensors:
        if name not in self.used:
            self.used[name] = self._tensors(_group(name))
        return self.used[name]

    def answers(self, place: int) -> Tensors:
        """Of the suspect whose statement has that place in the index."""
        return self._tensors(_answers(place))

    def _tensors(self, member: str) -> Tensors:
        from gnnguard_audit.evidence.pieces import unpacked

        content = self._read(member)
        try:
            return unpacked(content)
        except Exception as error:
            raise self._damaged(f"{member} is not valid ({describe(error)})") from error

    def _read(self, member: str) -> bytes:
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
