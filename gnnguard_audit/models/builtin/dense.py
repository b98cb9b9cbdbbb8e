"""Small graphs as a dense adjacency, so that every possible edge has an exact gradient."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.models.builtin.compiled.attention import ATTENTION_SLOPE
from gnnguard_audit.models.builtin.graph import Graph, Norm, inverse_root
from gnnguard_audit.models.builtin.run import Noise


class DenseGraph(Graph):
    """`adjacency[g, u, v]` is the edge from u to v. Its diagonal is zero.

    `present[g, u]` is False for the isolated nodes that fill a smaller graph up. Where the data's edges
    have weights, every edge here has the same `weight`.
    """

    def __init__(
        self, x: Tensor, adjacency: Tensor, present: Tensor, items: Tensor, weight: float | None = None
    ) -> None:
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
            "own": self.looped,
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

    def attend(self, h: Tensor, source: Tensor, target: Tensor, layer: int, noise: Noise | None) -> Tensor:
        source, target = self._by_graph(source).mT, self._by_graph(target).mT  # [..., graphs, heads, nodes]
        h = h.unflatten(-3, self.shape).transpose(-3, -2)
        return _Attention.apply(h, source, target, self.looped).transpose(-3, -2).flatten(-4, -3)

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


class _Attention(torch.autograd.Function):
    """GAT's aggregation of [..., graphs, heads, nodes, width]. Autograd would make twenty passes over the
    nodes-by-nodes scores, and keep several; this makes half as many, most of them in place."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, source: Tensor, target: Tensor, looped: Tensor) -> Tensor:
        looped = looped.unsqueeze(1)
        scores = F.leaky_relu_(target.unsqueeze(-1) + source.contiguous().unsqueeze(-2), ATTENTION_SLOPE)
        shares = scores + looped.log()
        peak = shares.amax(-1, keepdim=True)
        # An absent edge may score above the peak. Capping it keeps its gradient finite.
        torch.sub(scores, peak, out=shares).clamp_(max=2).exp_()
        weights = shares * looped
        scale = weights.sum(-1, keepdim=True).reciprocal_()
        h = h.contiguous()
        out = (weights @ h).mul_(scale)
        ctx.save_for_backward(h, scores, shares, weights, scale, looped, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        h, scores, shares, weights, scale, looped, out = ctx.saved_tensors
        grad = grad.contiguous() * scale
        by_edge = (grad @ h.mT).sub_((grad * out).sum(-1, keepdim=True)).mul_(shares)
        by_looped = by_edge.sum_to_size(looped.shape).squeeze(1).clone() if ctx.needs_input_grad[3] else None
        if not any(ctx.needs_input_grad[:3]):
            return None, None, None, by_looped
        by_score = torch.ops.aten.leaky_relu_backward(by_edge.mul_(looped), scores, ATTENTION_SLOPE, True)
        return weights.mT @ grad, by_score.sum(-2), by_score.sum(-1), by_looped
