"""Small graphs as a dense adjacency, so that every possible edge has an exact gradient."""

import torch
from torch import Tensor

from gnnguard_audit.networks.fast.compiled.attention import HIGHEST
from gnnguard_audit.networks.fast.graph import FastGraph, LoopedEdges, Norm, inverse_root


class DenseGraph(FastGraph):
    """`adjacency[g, u, v]` is the edge from u to v. Its diagonal is zero.

    `present[g, u]` is False for the isolated nodes that fill a smaller graph up. Where the data's edges
    have weights, every edge here has the same `weight`.
    """

    def __init__(
        self, x: Tensor, adjacency: Tensor, present: Tensor, items: Tensor, weight: float | None = None
    ) -> None:
        self.x, self.items, self.nodes = x, items, len(x)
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
        if weight is not None:
            weighted = self.looped + (weight - 1) * incoming
            scale = inverse_root(weighted.sum(-1, keepdim=True))
            self.convolution, self.operators["weighted"] = "weighted", scale * weighted * scale.mT

    def aggregate(self, h: Tensor, norm: Norm, layer: int) -> Tensor:
        h = self._by_graph(h)
        if h.dim() == 3:
            return (self.operators[norm] @ h).flatten(0, 1)
        # The models go side by side, since a broadcast would copy the operator and its gradient for each.
        out = self.operators[norm] @ h.movedim(0, 2).flatten(2)
        return out.flatten(0, 1).unflatten(1, (len(h), -1)).transpose(0, 1).contiguous()

    def looped_edges(self, layer: int, heads: int) -> LoopedEdges:
        return _DenseEdges(self.looped)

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


class _DenseEdges(LoopedEdges):
    """Edge values are [..., graphs, heads, targets, sources]."""

    def __init__(self, looped: Tensor) -> None:
        self.shape, self.counts = looped.shape[:2], looped.unsqueeze(1)

    def sum_of_ends(self, source: Tensor, target: Tensor) -> Tensor:
        source, target = (end.unflatten(-2, self.shape).mT.contiguous() for end in (source, target))
        return target.unsqueeze(-1) + source.unsqueeze(-2)

    def shifted(self, scores: Tensor) -> Tensor:
        peak = (scores.detach() + self.counts.detach().log()).amax(-1, keepdim=True)
        return (scores - peak).clamp(max=HIGHEST)

    def total(self, values: Tensor) -> Tensor:
        return values.sum(-1).mT.flatten(-3, -2)

    def aggregate(self, weights: Tensor, h: Tensor) -> Tensor:
        h = h.unflatten(-3, self.shape).transpose(-3, -2).contiguous()
        return (weights @ h).transpose(-3, -2).flatten(-4, -3)
