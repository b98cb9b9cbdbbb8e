"""What a thief does to stolen weights before, or instead of, training them."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import nn
from torch_geometric.nn import MessagePassing


@dataclass(frozen=True, kw_only=True)
class WeightEdit:
    prune: float = 0.0  # the share of each matrix's smallest weights set to zero
    int8: bool = False
    reset: Literal["nothing", "head"] = "nothing"
    tune: Literal["all", "head"] = "all"

    @torch.no_grad()
    def __call__(self, module: nn.Module) -> None:
        if self == WeightEdit():  # a new module may have lazy layers, which have no shape yet
            return
        for weight in (p for p in module.parameters() if p.dim() == 2 and p.numel()):
            if count := int(self.prune * weight.numel()):
                weight.masked_fill_(weight.abs() <= weight.abs().flatten().kthvalue(count).values, 0)
            if self.int8 and (step := weight.abs().max() / 127):
                weight.copy_((weight / step).round() * step)
        parts = layers(module)
        # A model of one layer keeps it: with every layer reset it would be an independent.
        kept = max(1, len(parts) - (self.reset == "head"))
        for part in (inner for layer in parts[kept:] for inner in layer.modules()):
            if callable(reset := getattr(part, "reset_parameters", None)):
                reset()
        if self.tune == "head" and parts:
            module.requires_grad_(False)
            parts[-1].requires_grad_(True)


def layers(module: nn.Module) -> list[nn.Module]:
    """The convolutions and linear layers, in the order of their definition."""
    if isinstance(module, MessagePassing) or any(p.dim() == 2 for p in module.parameters(recurse=False)):
        return [module] if any(True for _ in module.parameters()) else []
    return [layer for child in module.children() for layer in layers(child)]
