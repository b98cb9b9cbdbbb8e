"""The pytest plugin. Every pytest run loads it, so it imports next to nothing until it meets an audit."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from gnnguard_audit.plugin import options, restart
from gnnguard_audit.plugin.collect import SUFFIX, SpecFile
from gnnguard_audit.plugin.run import NAME, Run, run_of

if TYPE_CHECKING:
    from gnnguard_audit.plugin.fixture import Auditor


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add(parser)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, object, object]:
    if restart.is_needed(early_config):
        restart.idle(early_config, parser, args)
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    return restart.again(config) if restart.is_needed(config) else None


def pytest_configure(config: pytest.Config) -> None:
    options.check(config)
    config.addinivalue_line("markers", "ownership: asks whether a suspect was taken from the target model")
    config.addinivalue_line("markers", "privacy: asks what the target model gives away of its training data")
    config.pluginmanager.register(Run(config), NAME)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    # `._name` is what macOS leaves beside a file on a shared drive.
    if not file_path.name.lower().endswith(SUFFIX) or file_path.name.startswith("._"):
        return None
    return SpecFile.from_parent(parent, path=file_path)


@pytest.fixture(scope="module")
def gnnguard(request: pytest.FixtureRequest) -> Iterator[Auditor]:
    """Audits of models in memory: `gnnguard.audit(name, task=..., data=..., target=...)`."""
    from gnnguard_audit.plugin.fixture import Auditor

    auditor = Auditor(run_of(request.config), request.path)
    yield auditor
    auditor.close()
