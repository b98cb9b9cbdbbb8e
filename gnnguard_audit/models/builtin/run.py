"""One forward pass of a built-in model: its graph, its weights and its dropout."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.hashing import generator
from gnnguard_audit.models.builtin.compiled.linear import Linear, suits
from gnnguard_audit.models.builtin.graph import Graph
from gnnguard_audit.models.builtin.recording import afresh
from gnnguard_audit.models.builtin.shared import SharedFeatures

# Matrix products with fewer output columns than this are several times as fast transposed.
NARROW = 16


class Noise:
    """Dropout masks from torch's global generator."""

    def __init__(self, rate: float) -> None:
        self.rate = rate

    def draw(self, count: int, device: torch.device) -> Tensor:
        """[models, count] values: 0, or 1 / (1 - rate)."""
        return F.dropout(torch.ones(1, count, device=device), self.rate)

    def mask(self, like: Tensor) -> Tensor:
        return self.draw(like.shape[-2] * like.shape[-1], like.device).view(like.shape)


class WindowNoise(Noise):
    """Masks that are windows on one long draw for each model, since drawing costs more than the layer.

    Each mask has the distribution of an ordinary one, and each unit meets other entries at every step.
    A model's masks depend on its seed alone, not on the stack that it is in.
    """

    SLACK = 1 << 16

    def __init__(self, rate: float, seeds: Sequence[int]) -> None:
        super().__init__(rate)
        self.seeds, self.starts, self.pool = seeds, random.Random(0), torch.empty(len(seeds), 0)

    def draw(self, count: int, device: torch.device) -> Tensor:
        if count + self.SLACK > self.pool.shape[1]:
            draws = [torch.rand(count + self.SLACK, generator=generator("dropout", s)) for s in self.seeds]
            self.pool = (torch.stack(draws) >= self.rate).to(device) / (1 - self.rate)
        return afresh(lambda: self._window(count))

    def _window(self, count: int) -> Tensor:
        start = self.starts.randrange(self.SLACK)
        return self.pool[:, start : start + count]


@dataclass
class Run:
    graph: Graph
    weights: dict[Tensor, Tensor] | None = (
        None  # a [models, ...] stack in place of each of the module's tensors
    )
    noise: Noise | None = None

    def weight(self, tensor: Tensor) -> Tensor:
        return tensor if self.weights is None else self.weights[tensor]

    def row(self, tensor: Tensor) -> Tensor:
        """A weight as one row, to be broadcast over [..., rows, width]."""
        weight = self.weight(tensor)
        return weight.flatten() if weight.dim() == tensor.dim() else weight.reshape(len(weight), 1, -1)

    def linear(self, layer: Any, h: Any, onto: Tensor | None = None, relu: bool = False) -> Tensor:
        return self.affine(layer.weight, layer.bias, h, onto, relu)

    def affine(
        self, weight: Tensor, bias: Tensor | None, h: Any, onto: Tensor | None = None, relu: bool = False
    ) -> Tensor:
        """A linear layer's output, added to `onto`, which it may overwrite. `h` may be a graph's `x`."""
        weight = self.weight(weight)
        if isinstance(h, Tensor) and self.graph.compiles(h) and suits(h, weight):
            return Linear.apply(h, weight, None if bias is None else self.weight(bias), onto, relu)
        out = self._project(weight, h)
        return self.finished(out if onto is None else _add(onto, out), bias, relu)

    def finished(self, h: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        """A layer's output, which it may overwrite, with its bias and perhaps a ReLU."""
        h = h if bias is None else _add(h, self.row(bias))
        return h if not relu else h.relu_() if h._base is None else h.relu()

    def dropout(self, h: Tensor) -> Tensor:
        return h if self.noise is None else h * self.noise.mask(h)

    def _project(self, weight: Tensor, h: Any) -> Tensor:
        if isinstance(h, SharedFeatures):
            return h.times(weight)
        if not isinstance(h, Tensor):
            return self.graph.product(h, weight.mT)
        if weight.dim() == 2:
            narrow = len(weight) < NARROW and self.weights is not None
            return (weight @ h.T).T if narrow else F.linear(h, weight)
        if h.dim() == 2:  # one input for the whole stack, so one product
            shared = F.linear(h, weight.flatten(0, 1))
            return shared.unflatten(1, weight.shape[:2]).transpose(0, 1).contiguous()
        return torch.bmm(weight, h.mT).mT if weight.shape[1] < NARROW else torch.bmm(h, weight.mT)


def _add(h: Tensor, other: Tensor) -> Tensor:
    """In place, except in a view, for which autograd would make copies."""
    return h.add_(other) if h._base is None else h + other
