"""The settings of the whole process that a training script may change, and putting them back."""

import functools
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch_geometric import backend
from torch_geometric.nn import Sequential

Switches = dict[str, Any]


def _attribute(owner: Any, name: str) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    return functools.partial(getattr, owner, name), functools.partial(setattr, owner, name)


def _set_safe_globals(allowed: set[Any]) -> None:
    torch.serialization.clear_safe_globals()
    torch.serialization.add_safe_globals(list(allowed))


def _set_handlers(handlers: list[logging.Handler]) -> None:
    logging.root.handlers = list(handlers)


_FLAGS = {
    "cudnn": "enabled benchmark deterministic allow_tf32",
    "cuda.matmul": "allow_fp16_reduced_precision_reduction allow_bf16_reduced_precision_reduction",
    "mkldnn": "enabled deterministic",
    "opt_einsum": "enabled strategy",
    # Setting one of these may change those after it.
    **dict.fromkeys(("", "cudnn.conv", "cudnn.rnn", "cuda.matmul."), "fp32_precision"),
    **dict.fromkeys(("mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn"), "fp32_precision"),
}
# How each is read, and how it is set.
_SWITCHES: dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]] = {
    "dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "device": (torch.get_default_device, lambda d: torch.set_default_device(None if d.type == "cpu" else d)),
    "gradients": (torch.is_grad_enabled, torch.set_grad_enabled),
    "anomalies": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "determinism": (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
    "matmul precision": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    **{
        f"{part} {name}": _attribute(
            functools.reduce(getattr, part.replace(".", " ").split(), torch.backends), name
        )
        for part, names in _FLAGS.items()
        for name in names.split()
    },
    **{
        name: (
            getattr(torch.backends.cuda, f"{name}_enabled"),
            getattr(torch.backends.cuda, f"enable_{name}"),
        )
        for name in ("flash_sdp", "mem_efficient_sdp", "math_sdp", "cudnn_sdp")
    },
    "sharing": (torch.multiprocessing.get_sharing_strategy, torch.multiprocessing.set_sharing_strategy),
    "safe globals": (lambda: set(torch.serialization.get_safe_globals()), _set_safe_globals),
    "segment matmul": _attribute(backend, "use_segment_matmul"),
    # PyG gives the class the `forward` of the last one built, which others fall back on.
    "Sequential": _attribute(Sequential, "forward"),
    "log handlers": (lambda: list(logging.root.handlers), _set_handlers),
    "log level": (lambda: logging.root.level, logging.root.setLevel),
}


def switches() -> Switches:
    """The environment's variables are among them, each under its name and an equals sign."""
    found = {f"{name}=": value for name, value in os.environ.items()}
    for name, (read, _) in _SWITCHES.items():
        # Torch cannot say what its older precision flags are, once they disagree with its newer ones.
        with suppress(RuntimeError):
            found[name] = read()
    return found


def changes(before: Switches, after: Switches) -> Switches:
    removed = {name: None for name in before if name not in after and name not in _SWITCHES}
    return removed | {name: value for name, value in after.items() if before.get(name) != value}


def switch(wanted: Switches) -> None:
    for name, value in wanted.items():
        if name in _SWITCHES:
            _SWITCHES[name][1](value)
        elif value is None:
            os.environ.pop(name[:-1], None)
        else:
            os.environ[name[:-1]] = value


@contextmanager
def switches_restored() -> Iterator[None]:
    before = switches()
    try:
        with warnings.catch_warnings():
            yield
    finally:
        # Setting an older precision flag sets newer ones too, which the second round puts right.
        for _ in range(2):
            if not (wanted := changes(switches(), before)):
                break
            switch(wanted)
