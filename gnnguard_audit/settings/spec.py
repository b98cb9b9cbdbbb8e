"""What the user asked for: a `*.audit.toml` file, validated without importing torch."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.findings.context import Engagement
from gnnguard_audit.settings.arguments import seed_in
from gnnguard_audit.settings.ownership import OwnershipSettings
from gnnguard_audit.settings.privacy import PrivacySettings
from gnnguard_audit.settings.recipe import TaskName
from gnnguard_audit.settings.secrets_file import SecretsFile
from gnnguard_audit.settings.sources import DataSource, SuspectSource, TargetSource
from gnnguard_audit.settings.validation import Location, key_name, validated

LARGEST = 1_000_000  # bytes: room for some thousands of suspects
PATH_KEYS = {
    *("load", "root", "nodes", "edges", "graphs", "pairs"),
    *("file", "build", "train", "depends", "preprocess", "service", "queries", "answers"),
    *("fingerprint", "scores", "script", "saves", "erased"),
}
PROSE_KEYS = {"auditor", "client", "case", "obtained_from", "obtained_on"}  # an address takes several lines
_SLASHES = "Write paths with / between folders: inside double quotes, a back-slash starts an escape."


@dataclass(frozen=True, kw_only=True)
class Asked:
    """What a spec and the Python API have in common."""

    task: TaskName
    seed: int | None = field(default=None, metadata={"ge": 0})  # default: the one in the secrets file
    ownership: OwnershipSettings = field(default_factory=OwnershipSettings)
    privacy: PrivacySettings | None = None
    report: Engagement = field(default_factory=Engagement)


@dataclass(frozen=True, kw_only=True)
class Settings(Asked):
    """Those of an audit that has begun."""

    seed: int = field()


@dataclass(frozen=True, kw_only=True)
class Spec(Asked):
    data: DataSource = field(default_factory=DataSource)
    target: TargetSource
    suspects: tuple[SuspectSource, ...] = ()


def read_spec(path: Path, needs_tests: bool = True) -> Spec:
    """The owner's seed may come from the secrets file. Raises AuditError, with all that is wrong."""
    table = _table(path)
    problems = list(_planning_problems(table, needs_tests))
    spec = validated(Spec, _portable(table, (), problems), path.name, problems)
    if spec.target.seed is not None:
        return spec
    seed = SecretsFile(path.parent).target_seed(spec.target.file)
    seed = seed_in(spec.target.args) if seed is None else seed
    return replace(spec, target=replace(spec.target, seed=seed))


def sending_problems(ownership: Any) -> list[AuditError]:
    """What stands in the way of asking a suspect that someone else runs, given the `ownership` table."""
    if isinstance(ownership, Mapping) and "probe_data" in ownership:
        return []
    cause = "it is not set, and a suspect is run by someone else, who would be sent the owner's data"
    remedy = 'Set it to "synthetic", which sends no real node or edge, or to "real", which catches more.'
    return [AuditError("ownership.probe_data", cause, remedy)]


def _table(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > LARGEST:
            raise AuditError(path.name, "it is larger than 1 MB", "Split its suspects among several specs.")
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise AuditError(path.name, f"it cannot be read ({error.strerror})", "Check the file.") from None
    except UnicodeDecodeError:
        raise AuditError(path.name, "it is not UTF-8 text", "Save it with the UTF-8 encoding.") from None
    except RecursionError:
        raise AuditError(path.name, "it is nested too deeply to be a spec", "Check the file.") from None
    except tomllib.TOMLDecodeError as error:
        at = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(at[1]) - 1].strip() if at else ""
        remedy = _SLASHES if "\\" in line else 'Write each key once, and put text in straight "quotes".'
        raise AuditError(
            path.name, f"it is not valid TOML: {error}{line and f', in {line[:80]!r}'}", remedy
        ) from None


def _planning_problems(table: dict[str, Any], needs_tests: bool) -> Iterator[AuditError]:
    suspects = table.get("suspects")
    if needs_tests and not suspects and "privacy" not in table:
        yield AuditError(
            "the spec", "it would check nothing", "Add [[suspects]], a [privacy] table, or both."
        )
    target, data = table.get("target"), table.get("data", {})
    if isinstance(data, dict) and not (isinstance(target, dict) and "script" in target):
        if "variable" in data:
            yield AuditError(
                "data.variable", "it names a variable of a script", "Give `script` under [target]."
            )
        elif data.keys() <= {"node_type", "edge_type", "attributes"}:
            remedy = "Give `load`, `dataset`, `file` or tables there, or a `script` under [target]."
            yield AuditError("data", "it is missing", remedy)
    if isinstance(suspects, list):
        if any(isinstance(s, dict) and s.keys() & {"service", "queries"} for s in suspects):
            yield from sending_problems(table.get("ownership"))
        names = Counter(s["name"] for s in suspects if isinstance(s, dict) and isinstance(s.get("name"), str))
        for name, count in names.items():
            if count > 1:
                yield AuditError("suspects", f"{count} are named {name!r}", "Give each a name of its own.")


def _portable(value: Any, location: Location, problems: list[AuditError], is_path: bool = False) -> Any:
    """With paths as every system reads them."""
    if isinstance(value, dict):
        return {k: _portable(v, (*location, k), problems, k in PATH_KEYS) for k, v in value.items()}
    if isinstance(value, list):
        return [_portable(v, (*location, i), problems, is_path) for i, v in enumerate(value)]
    is_prose = bool(location) and location[-1] in PROSE_KEYS
    if not isinstance(value, str):
        return str(value) if is_prose and type(value) is int else value  # such as the number of a case
    if re.search(r"[\x00-\x1f\x7f]", value.replace("\n", "") if is_prose else value):
        problems.append(AuditError(key_name(location), f"{value!r} holds a control character", _SLASHES))
    return value.replace("\\", "/") if is_path else value
