"""Which of an audit's hashes and settings a record fixes, and how an audit differs from them."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields
from typing import Any

from gnnguard_audit.findings.report import plain
from gnnguard_audit.registration.record import Statement
from gnnguard_audit.settings.ownership import OwnershipSettings
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.settings.sources import TargetSource

_TABLES = ("task", "target", "ownership")
# Screening and a budget only withhold accusations, and `fingerprint` is the name of a file. The commitment to
# the owner's seed shows whether one was given.
_FREE = ("ownership.screening", "ownership.budget", "ownership.fingerprint", "target.seed_given")
_DEFAULTS_FROM = {
    "ownership": OwnershipSettings,
    "target": TargetSource,
    "target.build": Architecture,
    "target.train": Training,
}
_HASHED = {
    "target": "the target's file",
    "data": "the data",
    "build": "the code of `build`",
    "train": "the code of `train`",
}


def fixed_hashes(hashes: Mapping[str, str]) -> dict[str, str]:
    """The hash of the settings is left out, since it changes with any that a release adds."""
    return {name: hashes[name] for name in _HASHED if name in hashes}


def fixed_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Of a report's, by dotted names such as `ownership.alpha`."""
    found = _flat("", plain({name: settings[name] for name in _TABLES if name in settings}))
    return {name: value for name, value in found if name not in _FREE}


def differences(statement: Statement, hashes: Mapping[str, str], settings: Mapping[str, Any]) -> list[str]:
    """A setting that the record lacks is from a later release, and fits while it is at its default."""
    found = [
        f"{_HASHED.get(name, name)} is not the registered one"
        for name in {**fixed_hashes(hashes), **statement.hashes}
        if hashes.get(name) != statement.hashes.get(name)
    ]
    present = fixed_settings(settings)
    for name in {**statement.settings, **present}:
        registered = statement.settings.get(name, _default(name))
        if present.get(name) != registered:
            found.append(
                f"`{name}` is {_shown(present.get(name))}, and was registered as {_shown(registered)}"
            )
    return found


def other_seeds(statement: Statement, settings: Mapping[str, Any]) -> list[str]:
    """As far as a report's settings show. They hold nothing of the owner's seed but that it was given."""
    found, target = [], settings.get("target")
    if settings.get("seed_hash") != statement.audit_seed:
        found.append("the audit's seed is not the registered one")
    if not isinstance(target, Mapping) or target.get("seed_given") != (statement.owner_seed is not None):
        found.append("only one of the two has a seed of the owner's")
    return found


def _flat(prefix: str, table: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flat(f"{prefix}{key}.", value)
        else:
            yield f"{prefix}{key}", value


def _default(name: str) -> Any:
    table, _, key = name.rpartition(".")
    known = fields(_DEFAULTS_FROM[table]) if table in _DEFAULTS_FROM else ()
    return next((plain(f.default) for f in known if f.name == key and f.default is not MISSING), None)


def _shown(value: Any) -> str:
    return "unset" if value is None else json.dumps(value)[:80]
