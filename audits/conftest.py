"""The examples' model files are made on first use. A spec of your own needs nothing like this."""

from pathlib import Path

import pytest

HERE = Path(__file__).parent
EXAMPLES = {"generated", "cora", "links", "graphs", "matching"}

# These run only when they are named: `pytest audits/tasks`.
collect_ignore = ["tasks"]


def pytest_runtest_setup(item):
    if item.path.name.removesuffix(".audit.toml") not in EXAMPLES:
        return
    from gnnguard_audit.starter.models import make_models
    from gnnguard_audit.usercode.files import FileCode

    if item.path.name == "cora.audit.toml" and not FileCode.load("recipes/cora.py:at_hand", HERE)():
        pytest.skip("Cora is not at hand. Set GNNGUARD_CORA to a folder with its ind.cora.* files.")
    make_models(item.path)
