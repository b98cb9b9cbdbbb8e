"""Dropout masks that cost a slice, where drawing one would cost more than the layer."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from gnnguard_audit.core.hashing import generator
from gnnguard_audit.networks.fast.recording import afresh

SLACK = 1 << 16


class WindowNoise:
    """Each mask is a window, at a random place, on one long draw for each model.

    It has the distribution of an ordinary mask, and each unit meets other entries at every step. A model's
    masks depend on its seed alone, not on the stack that it is in.
    """

    def __init__(self, rate: float, seeds: Sequence[int]) -> None:
        self.rate, self.seeds = rate, seeds
        self.starts, self.pool = random.Random(0), torch.empty(len(seeds), 0)

    def draw(self, count: int, device: torch.device) -> Tensor:
        """[models, count] values: 0, or 1 / (1 - rate)."""
        if count + SLACK > self.pool.shape[1]:
            draws = [torch.rand(count + SLACK, generator=generator("dropout", s)) for s in self.seeds]
            self.pool = (torch.stack(draws) >= self.rate).to(device) / (1 - self.rate)
        return afresh(lambda: self._window(count))

    def mask(self, like: Tensor) -> Tensor:
        return self.draw(like.shape[-2] * like.shape[-1], like.device).view(like.shape)

    def _window(self, count: int) -> Tensor:
        start = self.starts.randrange(SLACK)
        return self.pool[:, start : start + count]
