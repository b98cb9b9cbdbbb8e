"""The private file beside a spec that holds its seeds, so that the spec itself can be shared."""

import json
import posixpath
import secrets
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.gitignore import DRAFT, ignore_file
from gnnguard_audit.settings.validation import InvalidSettings, validated

NAME = "gnnguard-secrets.toml"
_HEADING = "# The secrets of the audits in this folder. Git ignores this file, so back it up.\n"
_FORM = 'Write `seed = N` at the top for the audits, and under [targets."its file"] for a target.'


@dataclass(frozen=True, kw_only=True)
class _TargetSecrets:
    seed: int = field(metadata={"ge": 0, "lt": 2**64})
    drawn: bool = False  # by `gnnguard register --train`


@dataclass(frozen=True, kw_only=True)
class _Secrets:
    seed: int | None = field(default=None, metadata={"ge": 0})
    salt: str | None = field(default=None, metadata={"min_length": 32})  # of the records' commitments
    targets: dict[str, _TargetSecrets] = field(default_factory=dict)


def new_seed() -> int:
    """63 bits are the most that TOML promises to hold."""
    return secrets.randbits(63)


class SecretsFile:
    """One for all the audits of a folder, so that a spec keeps its seed under any name."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / NAME

    def audit_seed(self, sent: Sequence[Path] = ()) -> int:
        """Drawn the first time. `sent` are files of queries, which a new seed would leave unanswerable."""
        if (seed := self._read().seed) is not None:
            return seed
        with self._changing():
            if (seed := self._read().seed) is not None:
                return seed
            if sent:
                remedy = (
                    f"Restore {NAME}, or set the spec's `seed` to the one that made them: 0 if it had"
                    " neither. To ask anew, delete the queries and their answers."
                )
                raise AuditError(sent[0], "its queries follow from a seed that is not kept here", remedy)
            seed = new_seed()
            self._add_at_top(f"seed = {seed}")
        return seed

    def kept_seed(self) -> int | None:
        """The audit's, if one has been drawn."""
        return self._read().seed

    def salt(self) -> str:
        """Drawn the first time."""
        if (salt := self.kept_salt()) is not None:
            return salt
        with self._changing():
            if (salt := self.kept_salt()) is None:
                salt = secrets.token_hex(32)
                self._add_at_top(f'salt = "{salt}"')
        return salt

    def kept_salt(self) -> str | None:
        return self._read().salt

    def target_seed(self, target: str) -> int | None:
        """The owner's seed for a target's file, or for the name of an audit in memory."""
        return entry.seed if (entry := self._target(target)) else None

    def drawn_seed(self, target: str) -> int | None:
        """The same, only if it was added as `drawn`."""
        return entry.seed if (entry := self._target(target)) and entry.drawn else None

    def add_target(self, target: str, seed: int, drawn: bool = False) -> None:
        """A seed that is kept already stays."""
        with self._changing():
            if self.target_seed(target) is None:
                table = f"[targets.{json.dumps(target, ensure_ascii=False)}]\nseed = {seed}\n"
                table += "drawn = true  # by `gnnguard register --train`\n" * drawn
                self._write(f"{self._text() or _HEADING}\n{table}")

    def protect(self) -> None:
        """For a file that its owner wrote, or that came with a copy of the folder."""
        if self.path.is_file():
            self._ignore()
            if self.path.stat().st_mode & 0o077:
                with suppress(OSError):  # on a read-only mount, or another user's
                    self.path.chmod(0o600)

    def _target(self, target: str) -> _TargetSecrets | None:
        return {_spelled(name): entry for name, entry in self._read().targets.items()}.get(_spelled(target))

    def _add_at_top(self, line: str) -> None:
        self._write(f"{_HEADING}{line}\n{self._text().removeprefix(_HEADING)}")

    def _ignore(self) -> None:
        ignore_file(self.path, f"/*{NAME}?*", DRAFT)  # with its lock, and an editor's backups

    def _read(self) -> _Secrets:
        """Reports quote errors, so these quote no value."""
        try:
            return validated(_Secrets, tomllib.loads(self._text()), self.path)
        except tomllib.TOMLDecodeError as error:
            raise AuditError(self.path, f"it is not valid TOML: {error}", _FORM) from None
        except InvalidSettings as error:
            keys = ", ".join(f"`{problem.where}`" for problem in error.problems)
            raise AuditError(self.path, f"it has no whole number, or a wrong key, at {keys}", _FORM) from None

    def _text(self) -> str:
        try:
            return self.path.read_text(encoding="utf-8-sig")
        except FileNotFoundError:
            return ""
        except OSError as error:
            raise AuditError(self.path, f"it cannot be read ({error.strerror})", "Check the file.") from None
        except UnicodeDecodeError:
            raise AuditError(self.path, "it is not UTF-8 text", "Save it with the UTF-8 encoding.") from None

    def _write(self, text: str) -> None:
        from gnnguard_audit.core.storage import write_atomically

        try:
            tomllib.loads(text)
        except tomllib.TOMLDecodeError:  # an inline table of targets takes no more
            raise AuditError(self.path, "no secret can be added to it as it is written", _FORM) from None
        write_atomically(self.path.resolve(), text.encode())

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Workers, and runs side by side, all get the seed of the first."""
        from filelock import FileLock

        try:
            self._ignore()
            with FileLock(self.path.with_name(f".{NAME}.lock")):
                yield
        except OSError as error:
            cause = f"a secret seed cannot be kept there ({error.strerror})"
            remedy = "Make its folder writable, or give the audit a long random `seed`."
            raise AuditError(self.path, cause, remedy) from error


def _spelled(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/"))
