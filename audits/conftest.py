"""The examples' model files are made on first use. A spec of your own needs nothing like this."""

import runpy
from pathlib import Path

import pytest

HERE = Path(__file__).parent
CORA = HERE / "cora.audit.toml"
EXAMPLES = {
    CORA,
    HERE / "generated.audit.toml",
    *(
        HERE / f"tasks/{name}.audit.toml"
        for name in ("links", "graphs", "matching", "molecules", "fraud", "recommender")
    ),
}

# These run only when they are named: `pytest audits/tasks`.
collect_ignore = ["tasks"]


def pytest_itemcollected(item):
    if (
        item.path == CORA
        and not (runpy.run_path(HERE / "recipes/cora_files.py")["RAW"] / "ind.cora.x").exists()
    ):
        reason = (
            "Cora is not at hand. Set GNNGUARD_CORA to the full path of a folder with its ind.cora.* files."
        )
        item.add_marker(pytest.mark.skip(reason=reason))


def pytest_runtest_setup(item):
    if item.path in EXAMPLES:
        from gnnguard_audit.starter.models import make_models

        make_models(item.path)
