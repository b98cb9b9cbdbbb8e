"""What usual PyG code needs in order to be traced into a correct ONNX file of dynamic sizes."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch_geometric.nn import FastRGCNConv, HeteroLinear, RGCNConv

PYG = ("torch_geometric.utils.", "torch_geometric.nn.")


def with_traceable_layers(model: nn.Module) -> nn.Module:
    """PyG's typed layers pick each type's rows in a way that cannot be traced. This changes the model in
    place, to layers that have the same weights and answers."""
    for parent in list(model.modules()):
        for name, part in parent.named_children():
            if type(part) is RGCNConv and part.aggr in ("add", "sum", "mean"):
                setattr(parent, name, _fast_rgcn(part))
            elif type(part) is HeteroLinear:
                part.forward = partial(_typed_linear, part)
    return model


def _fast_rgcn(conv: RGCNConv) -> FastRGCNConv:
    sizes = (conv.in_channels, conv.out_channels, conv.num_relations, conv.num_bases, conv.num_blocks)
    with torch.random.fork_rng(devices=[]):
        fast = FastRGCNConv(
            *sizes, conv.aggr, conv.root is not None, bias=conv.bias is not None, flow=conv.flow
        )
    fast.load_state_dict(conv.state_dict())
    return fast


def _typed_linear(layer: HeteroLinear, x: Tensor, type_vec: Tensor) -> Tensor:
    every = torch.einsum("ni,tio->nto", x, layer.weight)
    out = every.gather(1, type_vec[:, None, None].expand(-1, 1, every.shape[2]))[:, 0]
    return out if layer.bias is None else out + layer.bias[type_vec]


@contextmanager
def traceable(model: nn.Module, batches: Sequence[Tensor]) -> Iterator[None]:
    """Sizes such as `len(x)` and `int(batch.max()) + 1` stay symbolic, in PyG and in the model's own
    files."""
    scopes = [vars(module) for name, module in list(sys.modules.items()) if name.startswith(PYG)]
    scopes += [getattr(type(part).forward, "__globals__", {}) for part in model.modules()]
    with ExitStack() as stack:
        for scope in scopes:
            for name, symbolic in (("int", _Size), ("len", _length)):
                if name not in scope and not scope.get("__name__", "").startswith("torch."):
                    scope[name] = symbolic
                    stack.callback(scope.pop, name)
        stack.enter_context(_Rewrites(batches))
        yield


def _length(value: Any) -> Any:
    return value.shape[0] if isinstance(value, Tensor) else len(value)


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


class _Rewrites(TorchFunctionMode):
    """Uses `scatter_add` for the operations whose exports are wrong where indices repeat, and replaces
    `fill_diagonal_`, which has none.

    It also counts the graphs once: the tracer cannot know that both sides of a pair have as many.
    """

    def __init__(self, batches: Sequence[Tensor]) -> None:
        super().__init__()
        self.batches = batches
        self.top = batches[0].max() if batches else None
        self.last: Any = _Size(self.top) if batches else None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "numel":  # PyG asks only to skip empty tensors, and the file takes those anyway
            if isinstance(count := func(*args), torch.SymInt):
                torch._check(count > 0)
            return count
        alone = args[0] if len(args) == 1 and not kwargs else None
        if name == "item" and alone is self.top:
            return self.last
        if name == "max" and any(alone is batch for batch in self.batches):
            return self.top
        if name == "bincount" and any(alone is batch for batch in self.batches):
            return args[0].new_zeros(self.last + 1).scatter_add(0, alone, torch.ones_like(args[0]))
        sound: dict[str, Any] = {
            "index_add": _index_add,
            "scatter_reduce": _scatter_reduce,
            "fill_diagonal": _fill_diagonal,
        }
        if (replacement := sound.get(name.removesuffix("_"))) is None:
            return func(*args, **(kwargs or {}))
        result = replacement(*args, **(kwargs or {}))
        return args[0].copy_(result) if name.endswith("_") else result


def _index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    shape = [-1 if axis == dim % source.dim() else 1 for axis in range(source.dim())]
    return input.scatter_add(dim, index.long().view(shape).expand_as(source), source * alpha)


def _fill_diagonal(input: Tensor, fill_value: Any) -> Tensor:
    rows, columns = (torch.arange(size) for size in input.shape)
    values = input.float() if input.dtype == torch.bool else input  # onnxruntime has no Where on booleans
    return values.masked_fill(rows[:, None] == columns, fill_value).to(input.dtype)


def _scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    if reduce != "mean":
        return input.scatter_reduce(dim, index, src, reduce, include_self=include_self)
    count = torch.zeros_like(input).scatter_add(dim, index, torch.ones_like(src))
    total = (input * include_self).scatter_add(dim, index, src)
    return torch.where(count > 0, total / (count + include_self).clamp(min=1), input)
