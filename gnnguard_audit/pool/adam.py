"""Torch's fused Adam, without the bookkeeping that takes longer than a small model's update."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

DEFAULTS = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}


class Adam:
    """As `torch.optim.Adam` with its default betas and eps."""

    def __init__(self, tensors: Iterable[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        self.settings: dict[str, Any] = {"lr": lr, "weight_decay": weight_decay, **DEFAULTS}
        self.states = [
            (t, torch.zeros_like(t), torch.zeros_like(t), torch.zeros((), device=t.device)) for t in tensors
        ]

    @torch.no_grad()
    def step(self) -> None:
        """Moves the tensors that have a gradient, and clears it."""
        states = [(state[0].grad, *state) for state in self.states if state[0].grad is not None]
        if not states:
            return
        grads, tensors, means, squares, steps = map(list, zip(*states, strict=True))
        torch._foreach_add_(steps, 1)
        torch._fused_adam_(tensors, grads, means, squares, [], steps, **self.settings)
        for tensor in tensors:
            tensor.grad = None
