"""What the owner's `train` calls its model with."""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch_geometric.data import Data

from gnnguard_audit.pool.job import Bench
from gnnguard_audit.pool.owner import OwnerRun
from gnnguard_audit.query import EDGE_VALUES


class _Found(BaseException):
    """Ends the owner's loop, past any `except Exception` in it."""


def find_call(run: OwnerRun, bench: Bench, wanted: Callable[[list[Tensor]], bool]) -> list[Tensor] | None:
    """The tensors of the first wanted call of `forward` or `encode`. Calls before the first optimizer step
    may only initialise the model, so they count only in a run that takes none.

    Torch's hooks miss `encode`, a direct `forward` and a model that `train` makes for itself. The
    interpreter's own hook sees them all.
    """
    found: list[Tensor] | None = None
    inside: FrameType | None = None
    kinds: set[type] = set()

    def watch(module: nn.Module, optimizer: Optimizer, step: int) -> None:
        nonlocal found
        if not step:
            found = None
            kinds.update(type(part) for part in module.modules() if _has_weights(part))
        elif found:
            raise _Found

    def profile(frame: FrameType, event: str, _: Any) -> None:
        nonlocal found, inside
        if event == "return" and frame is inside:
            inside = None
        elif event == "call" and not (inside or found) and frame.f_code.co_name in ("forward", "encode"):
            caller, *values = _arguments(frame) or [None]
            if type(caller) in kinds if kinds else _has_weights(caller):
                inside, tensors = frame, [tensor.detach().cpu() for tensor in _tensors(values)]
                found = tensors if tensors and wanted(tensors) else None

    before = threading.getprofile()
    with suppress(_Found), torch.compiler.set_stance("force_eager"):
        threading.setprofile(profile)  # the owner's code runs in a new thread
        try:
            run.run(bench, watch)
        finally:
            threading.setprofile(before)
    return found


def is_edge_index(tensor: Tensor) -> bool:
    return not tensor.is_floating_point() and tensor.shape[:-1] == (2,)


def _has_weights(value: Any) -> bool:
    return isinstance(value, nn.Module) and next(value.parameters(), None) is not None


def _arguments(frame: FrameType) -> list[Any]:
    names, more, named, values = inspect.getargvalues(frame)
    rest = [*(values[more] if more else ()), *(values[named].values() if named else ())]
    return [*(values[name] for name in names), *rest]


def _tensors(values: Any) -> Iterator[Tensor]:
    """Dense ones, the features first. A sparse adjacency gives its edges, and its weights if it has any."""
    for place, value in enumerate(values):
        if isinstance(value, Data):
            yield from _tensors([value.get(name) for name in ("x", "edge_index", "adj_t", *EDGE_VALUES)])
        elif isinstance(value, tuple | list):
            yield from _tensors(value)
        elif isinstance(value, Tensor) and (value.layout == torch.strided or not place):
            yield value.to_dense()
        elif isinstance(value, Tensor):
            transposed = value.to_sparse_coo().coalesce()
            yield transposed.indices().flip(0)
            if (transposed.values() != 1).any():
                yield transposed.values()
