"""Small graphs as a dense adjacency, so that every possible edge has an exact gradient."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.models.builtin.graph import ATTENTION_SLOPE, Graph, Norm
from gnnguard_audit.models.builtin.run import Noise


class DenseGraph(Graph):
    """`adjacency[g, u, v]` is the edge from u to v. Its diagonal is zero.

    `present[g, u]` is False for the isolated nodes that fill a smaller graph up.
    """

    def __init__(self, x: Tensor, adjacency: Tensor, present: Tensor, items: Tensor) -> None:
        self.x, self.items = x, items
        self.present = present.unsqueeze(-1).float()
        self.share = self.present / self.present.sum(1, keepdim=True)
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
        return (self.operators[norm] @ self._by_graph(h)).flatten(-3, -2)

    def attend(self, h: Tensor, source: Tensor, target: Tensor, layer: int, noise: Noise | None) -> Tensor:
        source, target = self._by_graph(source).mT, self._by_graph(target).mT  # [..., graphs, heads, nodes]
        scores = F.leaky_relu(target.unsqueeze(-1) + source.unsqueeze(-2), ATTENTION_SLOPE)
        looped = self.looped.unsqueeze(1)
        peak = scores.detach().masked_fill(looped == 0, -torch.inf).amax(-1, keepdim=True)
        # An absent edge may score above the peak. Capping it keeps its gradient finite.
        weights = (scores - peak).clamp(max=2).exp() * looped
        out = weights @ h.unflatten(-3, self.shape).transpose(-3, -2) / weights.sum(-1, keepdim=True)
        return out.transpose(-3, -2).flatten(-4, -3)

    def pool(self, h: Tensor) -> Tensor:
        return (self._by_graph(h) * self.share).sum(-2)

    def spread(self, values: Tensor) -> Tensor:
        return values.unsqueeze(-2).expand(*values.shape[:-1], self.shape[1], -1).flatten(-3, -2)

    def padded(self, h: Tensor) -> Tensor:
        return self._by_graph(h) * self.present

    def pool_clusters(self, shares: Tensor, h: Tensor) -> Tensor:
        return (self._by_graph(shares) * self.share).mT @ self._by_graph(h)

    def _by_graph(self, h: Tensor) -> Tensor:
        return h.unflatten(-2, self.shape)
