"""Small graphs of one size as a dense adjacency, so that every possible edge has an exact gradient."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.models.builtin.graph import ATTENTION_SLOPE, Graph, Norm
from gnnguard_audit.models.builtin.run import Noise


class DenseGraph(Graph):
    """`adjacency[g, u, v]` is the edge from u to v. Its diagonal is zero."""

    def __init__(self, x: Tensor, adjacency: Tensor, items: Tensor) -> None:
        self.x, self.items = x, items
        self.shape = adjacency.shape[:2]
        incoming = adjacency.mT
        self.looped = incoming + torch.eye(self.shape[1], device=x.device)
        scale = self.looped.sum(-1, keepdim=True).rsqrt()
        self.operators = {
            "gcn": scale * self.looped * scale.mT,
            "mean": incoming / incoming.sum(-1, keepdim=True).clamp(min=1),
            "sum": incoming,
        }

    def aggregate(self, h: Tensor, norm: Norm, layer: int) -> Tensor:
        return (self.operators[norm] @ self.padded(h)).flatten(-3, -2)

    def attend(self, h: Tensor, source: Tensor, target: Tensor, layer: int, noise: Noise | None) -> Tensor:
        source, target = self.padded(source).mT, self.padded(target).mT  # [..., graphs, heads, nodes]
        scores = F.leaky_relu(target.unsqueeze(-1) + source.unsqueeze(-2), ATTENTION_SLOPE)
        looped = self.looped.unsqueeze(1)
        peak = scores.detach().masked_fill(looped == 0, -torch.inf).amax(-1, keepdim=True)
        # An absent edge may score above the peak. Capping it keeps its gradient finite.
        weights = (scores - peak).clamp(max=2).exp() * looped
        out = weights @ h.unflatten(-3, self.shape).transpose(-3, -2) / weights.sum(-1, keepdim=True)
        return out.transpose(-3, -2).flatten(-4, -3)

    def pool(self, h: Tensor) -> Tensor:
        return self.padded(h).mean(-2)

    def spread(self, values: Tensor) -> Tensor:
        return values.unsqueeze(-2).expand(*values.shape[:-1], self.shape[1], -1).flatten(-3, -2)

    def padded(self, h: Tensor) -> Tensor:
        return h.unflatten(-2, self.shape)

    def pool_clusters(self, shares: Tensor, h: Tensor) -> Tensor:
        return self.padded(shares).mT @ self.padded(h) / self.shape[1]
