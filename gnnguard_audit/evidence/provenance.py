"""What a report records of its inputs, so that another party can tell exactly what was audited."""

import hashlib
import platform
import shlex
from collections.abc import Mapping
from dataclasses import asdict
from importlib import metadata
from pathlib import Path, PurePath
from typing import Any

from gnnguard_audit.case.case import Case
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.settings.sources import SuspectSource
from gnnguard_audit.settings.spec import Settings
from gnnguard_audit.usercode.base import Code
from gnnguard_audit.usercode.files import FileCode
from gnnguard_audit.usercode.script import ScriptCode

LIBRARIES = ("gnnguard-audit", "torch", "torch_geometric", "onnxruntime", "numpy", "scipy", "numba")


def settings(case: Case, asked: Settings) -> dict[str, Any]:
    """The owner's seed is left out, and so out of their hash too: 32 bits are soon found from a hash."""
    target, fingerprint = case.target, asked.ownership.fingerprint
    parts = _recipe_parts(case)
    return {
        "task": asked.task,
        "seed_hash": seed_hash(asked.seed),
        "target": {
            **{name: _described(part) for name, part in parts.items()},
            "seed_given": target.seed is not None,
            "output": case.dataset.own_output or target.output,
            "selected_from": target.selected_from,
            "from_scratch": target.from_scratch,
        },
        **({"tables": case.dataset.tables} if case.dataset.tables else {}),
        "ownership": {**asdict(asked.ownership), "fingerprint": fingerprint and PurePath(fingerprint).name},
        "privacy": asdict(asked.privacy) if asked.privacy else None,
    }


def hashes(case: Case, settings: Mapping[str, Any]) -> dict[str, str]:
    code = {name: part.digest for name, part in _recipe_parts(case).items() if isinstance(part, Code)}
    return {"target": case.target.digest, "data": case.dataset.digest, **code, "settings": digest(settings)}


def seed_hash(seed: int) -> str:
    """The probes and the fingerprint follow from the audit's seed, so a report only commits to it."""
    return hashlib.sha256(f"gnnguard seed {seed}".encode()).hexdigest()


def suspect_code(source: SuspectSource, folder: Path) -> dict[str, str]:
    """The hashes of the functions that stand between a suspect and its answers."""
    depends = [Path(file) for file in source.depends]
    named = {name: getattr(source, name) for name in ("build", "preprocess", "service")}
    return {name: FileCode.load(code, folder, depends).digest for name, code in named.items() if code}


def versions(device: str) -> dict[str, str]:
    found = {name: metadata.version(name) for name in LIBRARIES}
    return {**found, "python": platform.python_version(), "device": device.partition(":")[0]}


def _recipe_parts(case: Case) -> dict[str, Any]:
    given, recipe = case.target.existing, case.target.recipe
    model = recipe or given
    return {"build": model.blueprint if model else None, "train": recipe.train if recipe else None}


def _described(part: Any) -> Any:
    if isinstance(part, ScriptCode):
        return shlex.join([PurePath(part.label).name, *part.args])
    if isinstance(part, Code):
        return PurePath(part.label).name
    return part and asdict(part)
