"""What a report records of its inputs, so that another party can tell exactly what was audited."""

import platform
from collections.abc import Mapping
from dataclasses import asdict
from importlib import metadata
from pathlib import PurePath
from typing import Any

from gnnguard_audit.case import Case
from gnnguard_audit.hashing import digest
from gnnguard_audit.spec import Settings
from gnnguard_audit.usercode.base import Code

LIBRARIES = ("gnnguard-audit", "torch", "torch_geometric", "onnxruntime", "numpy", "scipy")


def settings(case: Case, asked: Settings) -> dict[str, Any]:
    """The owner's seed is left out, and so out of their hash too: 32 bits are soon found from a hash."""
    target, fingerprint = case.target, asked.ownership.fingerprint
    parts = _recipe_parts(case)
    return {
        "task": asked.task,
        "seed": asked.seed,
        "target": {
            **{name: _described(part) for name, part in parts.items()},
            "seed_given": target.seed is not None,
            "private_recipe": target.private_recipe,
            "selected_from": target.selected_from,
        },
        "ownership": {**asdict(asked.ownership), "fingerprint": fingerprint and PurePath(fingerprint).name},
        "privacy": asdict(asked.privacy) if asked.privacy else None,
    }


def hashes(case: Case, settings: Mapping[str, Any]) -> dict[str, str]:
    code = {name: part.digest for name, part in _recipe_parts(case).items() if isinstance(part, Code)}
    return {"target": case.target.digest, "data": case.dataset.digest, **code, "settings": digest(settings)}


def versions() -> dict[str, str]:
    found = {name: metadata.version(name) for name in LIBRARIES}
    return {**found, "python": platform.python_version()}


def _recipe_parts(case: Case) -> dict[str, Any]:
    given, recipe = case.target.given, case.target.recipe
    model = recipe or given
    return {"build": model.blueprint if model else None, "train": recipe.train if recipe else None}


def _described(part: Any) -> Any:
    if isinstance(part, Code):
        return PurePath(part.label).name
    return part and asdict(part)
