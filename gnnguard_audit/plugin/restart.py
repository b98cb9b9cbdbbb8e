"""Making `--gnnguard-key FILE` mean what `--gnnguard-key=FILE` means.

pytest looks for the project's ini file before it loads any plugin. It does not know our flags by then, so it
takes a path after one for a folder of tests, and may settle on another project's settings or on none. No hook
can change that choice, so pytest is started again with each such flag joined to its value.
"""

import os
import shlex
from collections.abc import Sequence

import pytest

from gnnguard_audit.plugin.options import FLAGS

VARIABLE = "PYTEST_ADDOPTS"


def is_needed(config: pytest.Config) -> bool:
    return any(_joined(words) != list(words) for words in (config.invocation_params.args, _from_variable()))


def idle(config: pytest.Config, parser: pytest.Parser, arguments: list[str]) -> None:
    """Has the first start load no conftest, capture no output and act on no argument."""
    defaults = vars(parser.parse_known_args([]))
    vars(config.known_args_namespace).update(defaults, noconftest=True, capture="no")
    given = arguments.copy()
    arguments.clear()
    config.add_cleanup(lambda: arguments.extend(given))  # the list is the caller's of `pytest.main`


def again(config: pytest.Config) -> int:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(VARIABLE, shlex.join(_joined(_from_variable())))
        return pytest.main(_joined(config.invocation_params.args), config.invocation_params.plugins)


def _from_variable() -> list[str]:
    return shlex.split(os.environ.get(VARIABLE, ""))


def _joined(words: Sequence[str]) -> list[str]:
    """pytest overlooks a value that names no file."""
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in FLAGS and os.path.exists(word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined
