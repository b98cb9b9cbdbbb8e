"""What usual PyG code needs in order to be traced into a correct ONNX file of dynamic sizes."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

PYG = ("torch_geometric.utils.", "torch_geometric.nn.")


@contextmanager
def traceable(model: nn.Module) -> Iterator[None]:
    """Sizes such as `int(batch.max()) + 1` stay symbolic, in PyG and in the model's own files."""
    scopes = [vars(module) for name, module in list(sys.modules.items()) if name.startswith(PYG)]
    scopes += [getattr(type(part).forward, "__globals__", {}) for part in model.modules()]
    with ExitStack() as stack:
        for scope in scopes:
            if "int" not in scope and not scope.get("__name__", "").startswith("torch."):
                scope["int"] = _Size
                stack.callback(scope.pop, "int")
        stack.enter_context(_SoundScatters())
        yield


class _LikeInt(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, int | torch.SymInt)


class _Size(metaclass=_LikeInt):
    def __new__(cls, value: Any = 0, *base: Any) -> Any:
        if isinstance(value, Tensor) and not value.is_floating_point():
            value = value.item()
            if isinstance(value, torch.SymInt):
                torch._check(value >= 0)
        return value if isinstance(value, torch.SymInt) else int(value, *base)


class _SoundScatters(TorchFunctionMode):
    """Replaces the operations whose exports are wrong where indices repeat by `scatter_add`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "numel":  # PyG asks only to skip empty tensors, and the file takes those anyway
            if isinstance(count := func(*args), torch.SymInt):
                torch._check(count > 0)
            return count
        sound = {"index_add": _index_add, "scatter_reduce": _scatter_reduce, "bincount": _bincount}
        if (replacement := sound.get(name.removesuffix("_"))) is None:
            return func(*args, **(kwargs or {}))
        result = replacement(*args, **(kwargs or {}))
        return args[0].copy_(result) if name.endswith("_") else result


def _index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    shape = [-1 if axis == dim % source.dim() else 1 for axis in range(source.dim())]
    return input.scatter_add(dim, index.long().view(shape).expand_as(source), source * alpha)


def _scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    if reduce != "mean":
        return input.scatter_reduce(dim, index, src, reduce, include_self=include_self)
    count = torch.zeros_like(input).scatter_add(dim, index, torch.ones_like(src))
    total = (input * include_self).scatter_add(dim, index, src)
    return torch.where(count > 0, total / (count + include_self).clamp(min=1), input)


def _bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    size: Any = (input.max() + 1).clamp(min=minlength).item()
    torch._check(size >= 1)
    values = torch.ones_like(input) if weights is None else weights
    return values.new_zeros(size).scatter_add(0, input, values)
