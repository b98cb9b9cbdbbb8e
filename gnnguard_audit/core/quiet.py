"""Silencing code that is not ours."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

# PyG gives these, and nothing that the user could change would stop it.
PYG_WARNINGS = ("`torch.jit.script` is", "Failing to pass a value to the 'type_params' parameter")


def ignore_pyg_warnings() -> None:
    for warning in PYG_WARNINGS:
        warnings.filterwarnings("ignore", warning)


@contextmanager
def quiet() -> Iterator[None]:
    """Without its prints or its log, whose handlers keep the stream that they were made with."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
