"""What the owner's `train` calls its modules with."""

import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import debug_unwrap
from torch.optim import Optimizer
from torch_geometric.data import Data, HeteroData

from gnnguard_audit.core.graph import EDGE_VALUES
from gnnguard_audit.pool.job import JobContext
from gnnguard_audit.recipes.owner_run import OwnerRun, StopRun


@dataclass(frozen=True)
class Call:
    """One call of the model's `forward` or `encode`."""

    tensors: list[Tensor]  # its arguments, in order
    inner: list[Tensor]  # the dense arguments of the modules that it called in turn


def find_call(
    run: OwnerRun, context: JobContext, wanted: Callable[[Call], bool], earliest: bool = False
) -> Call | None:
    """Returns the first call that `wanted` accepts, and stops the run.

    A call before the first optimizer step may only initialise the model, so it counts only if there is no
    step. With `earliest` it counts in any case, and `Call.inner` is filled.

    Torch's hooks miss `encode`, a direct `forward` and a model that `train` makes for itself. The
    interpreter's own hook sees them all.
    """
    found: Call | None = None
    current: tuple[FrameType, Call] | None = None
    kinds: set[type] = set()
    # A call under `torch.func`, as DP-SGD makes for each sample's gradient. It is read once that has ended.
    transformed: list[tuple[Tensor, int]] = []

    def read_transformed() -> None:
        nonlocal found
        rows = [
            whole.flatten(0, whole.dim() - max(own, 2)).cpu() for whole, own in transformed if whole.dim() > 1
        ]
        if not found and rows and wanted(call := Call(rows, [])):
            found = call
        transformed.clear()

    def watch(module: nn.Module, optimizer: Optimizer, step: int) -> None:
        nonlocal found
        read_transformed()
        if found and (step or earliest):
            raise StopRun
        if not step:
            found = None
            kinds.update(type(part) for part in module.modules() if _has_weights(part))

    def profile(frame: FrameType, event: str, _: Any) -> None:
        nonlocal found, current
        if event == "return" and current and frame is current[0]:
            found, current = current[1] if wanted(current[1]) else None, None
        elif event == "call" and not found and _runs_a_module(frame):
            caller, *values = _arguments(frame) or [None]
            if current and earliest and isinstance(caller, nn.Module):
                current[1].inner.extend(v for v in values if getattr(v, "layout", None) == torch.strided)
            elif (
                not current and not transformed and (type(caller) in kinds if kinds else _has_weights(caller))
            ):
                values = values or [frame.f_globals[n] for n in global_graphs(frame.f_code, frame.f_globals)]
                if _is_transformed(caller, values):
                    transformed.extend([(debug_unwrap(v), v.dim()) for v in values if isinstance(v, Tensor)])
                    return
                current = frame, Call([tensor.cpu() for tensor in _tensors(values)], [])

    before = threading.getprofile()
    with suppress(StopRun), torch.compiler.set_stance("force_eager"):
        threading.setprofile(profile)  # the owner's code runs in a new thread
        try:
            run.run(context, watch)
        finally:
            threading.setprofile(before)
    read_transformed()
    return found


def global_graphs(code: CodeType, names: Mapping[str, Any]) -> list[str]:
    """The global graphs that a `forward` without parameters reads."""
    if code.co_argcount + code.co_kwonlyargcount > 1:
        return []
    return [name for name in code.co_names if isinstance(names.get(name), Data | HeteroData)]


def is_edge_index(tensor: Tensor) -> bool:
    return not tensor.is_floating_point() and tensor.shape[:-1] == (2,)


def _runs_a_module(frame: FrameType) -> bool:
    """A TorchScript module's `forward` has no frame, so torch's own call of it stands in."""
    name = frame.f_code.co_name
    scripted = name == "_call_impl" and isinstance(frame.f_locals.get("self"), torch.jit.ScriptModule)
    return scripted or name in ("forward", "encode")


def _is_transformed(module: Any, values: list[Any]) -> bool:
    tensors = (value for value in (*values, *module.parameters()) if isinstance(value, Tensor))
    return any(debug_unwrap(tensor) is not tensor for tensor in tensors)


def _has_weights(value: Any) -> bool:
    return isinstance(value, nn.Module) and next(value.parameters(), None) is not None


def _arguments(frame: FrameType) -> list[Any]:
    names, more, named, values = inspect.getargvalues(frame)
    rest = [*(values[more] if more else ()), *(values[named].values() if named else ())]
    return [*(values[name] for name in names), *rest]


def _tensors(values: Any) -> Iterator[Tensor]:
    """A sparse tensor in first place is made dense. Any other gives its edges, and any weights of theirs."""
    for place, value in enumerate(values):
        if isinstance(value, Data | HeteroData):
            names = ("x", "edge_index", "adj_t", *EDGE_VALUES, "z", "pos")
            own = names if "x" not in value.keys() else names[:-2]  # noqa: SIM118 (`in` asks for a type)
            yield from _tensors([store.get(name) for name in own for store in value.stores])
        elif isinstance(value, tuple | list):
            yield from _tensors(value)
        elif isinstance(value, dict):
            yield from _tensors([None, *value.values()])
        elif isinstance(value, Tensor) and (value.layout == torch.strided or not place):
            yield value.to_dense()
        elif isinstance(value, Tensor):
            transposed = value.to_sparse_coo().coalesce()
            yield transposed.indices().flip(0)
            if (transposed.values() != 1).any():
                yield transposed.values()
