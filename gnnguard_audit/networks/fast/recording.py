"""A computation on the CPU, repeated in the same memory without the Python and the autograd around it.

Those take half of a small model's epoch. What is recorded is each of torch's operations and each compiled
loop, with its arguments. So the shapes must stay the same, and inputs must change in place.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

_ACTIVE: ContextVar[EpochRecording | None] = ContextVar("recording", default=None)
MOST_BYTES = 64 << 20  # a recording frees nothing, and gains nothing once it outgrows the processor's cache


class EpochRecording(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Callable[[], Any]] = []
        self.usable, self.bytes = True, 0

    def add(self, step: Callable[[], Any]) -> None:
        if self.usable:
            self.steps.append(step)

    def replay(self) -> None:
        with torch.inference_mode():
            for step in self.steps:
                step()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if (
            self.usable
            and func.namespace != "profiler"
            and not func.is_view
            and torch.Tag.inplace_view not in func.tags
        ):
            # Detached, so that no later change to a tensor's shape reaches the step.
            self._note(func, *tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}, result)))
        return result

    def _note(self, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        name, outputs = func.overloadpacket.__name__, tree_leaves(result)
        if func._schema.is_mutable:
            return self.add(partial(func._op, *args, **kwargs))
        if name == "_unsafe_view":
            return None
        # Python may branch on a number that it is given, and a shape may depend on the data.
        dense = all(isinstance(out, Tensor) and out.layout == torch.strided for out in outputs)
        self.bytes += sum(out.nbytes for out in outputs) if dense else 0
        if not dense or name == "nonzero" or self.bytes > MOST_BYTES:
            self.usable, self.steps = False, []
        elif "zeros" in name:
            self.add(result.zero_)
        elif name == "clone":
            self.add(partial(result.copy_, args[0]))
        elif "empty" in name:
            pass
        elif isinstance(result, Tensor) and (found := _writing_form(func)):
            self.add(partial(found[0], *args, **kwargs, **{found[1]: result}))
        else:
            self.add(partial(_copy_results, partial(func._op, *args, **kwargs), outputs))
        return None


@cache
def _writing_form(func: Any) -> tuple[Any, str] | None:
    """The overload that writes its result to a given tensor, and the name of that argument."""
    wanted = [(a.name, a.type) for a in func._schema.arguments]
    for name in func.overloadpacket.overloads():
        form = getattr(func.overloadpacket, name)
        *given, last = form._schema.arguments or [None]
        if last and last.is_out and [(a.name, a.type) for a in given] == wanted:
            return form._op, last.name
    return None


def _copy_results(compute: Callable[[], Any], outputs: list[Tensor]) -> None:
    results = compute()
    for output, result in zip(outputs, [results] if isinstance(results, Tensor) else results, strict=True):
        output.copy_(result)


def recorded(work: Callable[[], Any]) -> Callable[[], Any]:
    """Does the work once, and returns what does it again: the work itself, if it cannot be replayed."""
    recording = EpochRecording()
    token = _ACTIVE.set(recording)
    try:
        with recording:
            work()
    finally:
        _ACTIVE.reset(token)
    return recording.replay if recording.usable else work


def repeated(step: Callable[[], Any]) -> None:
    """Takes a step that torch does not see, now and in each replay."""
    step()
    if (recording := _ACTIVE.get()) is not None:
        recording.add(step)


def afresh(make: Callable[[], Tensor]) -> Tensor:
    """A tensor that Python chooses or that a recording cannot follow, made now and in each replay."""
    if (recording := _ACTIVE.get()) is None:
        return make()
    with _disable_current_modes():
        tensor = make().clone()
    recording.add(lambda: tensor.copy_(make()))
    return tensor
