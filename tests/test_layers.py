"""Imports follow the flow of the data."""

import ast
from pathlib import Path

import gnnguard_audit

ROOT = Path(gnnguard_audit.__file__).parent
# A module may import from its own layer and from those above it here. The longest name that fits counts.
LAYERS = [
    "errors ignoring hashing query reading settings findings",
    "usercode",
    "tasks data models",
    "pool",
    "*",  # all that is not named: what opens users' inputs as a case
    "ownership privacy",
    "validation secrets_file spec provenance confidential",
    "evidence report",
    "audit",
    "evidence.verify evidence.retrain",
    "plugin api cli starter housekeeping __init__ __main__",
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
APART = [{"ownership", "privacy"}, {"report", "ownership"}, {"report", "privacy"}]


def level(parts):
    return LEVELS.get(".".join(parts[:2]), LEVELS.get(parts[0], LEVELS["*"]))


def imports():
    for file in ROOT.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    package, *parts = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                    if package == ROOT.name and parts:
                        yield file.relative_to(ROOT).with_suffix("").parts, parts


def test_no_import_runs_against_the_flow():
    found = list(imports())
    assert len(found) > 100
    assert [(a, b) for a, b in found if level(a) < level(b) or {a[0], b[0]} in APART] == []
