"""The parameters of somebody's function or TorchScript method."""

import inspect
from typing import Any

Parameters = tuple[tuple[str, bool], ...]  # each one's name, and whether it is required


def parameters_of(function: Any) -> Parameters:
    """Without any `*args` or `**kwargs`."""
    if hasattr(function, "schema"):  # TorchScript
        return tuple((a.name, not a.has_default_value()) for a in function.schema.arguments[1:])
    parameters = inspect.signature(function).parameters.values()
    return tuple(
        (p.name, p.default is p.empty) for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    )
