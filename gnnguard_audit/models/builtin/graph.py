"""The operations that a built-in model needs of a graph, and their plainest form."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

if TYPE_CHECKING:
    from gnnguard_audit.models.builtin.run import Noise

Norm = Literal["gcn", "mean", "sum"]
ATTENTION_SLOPE = 0.2


class Graph(ABC):
    """Node values are [..., nodes, width], and graph values [..., graphs, width]."""

    x: Any  # [..., nodes, features], dense or a `SparseMatrix`
    items: Tensor  # [..., items, arity]

    def roots(self, h: Any, layer: int) -> Any:
        """The rows of a layer's input whose output is needed."""
        return h

    @abstractmethod
    def aggregate(self, h: Tensor, norm: Norm, layer: int) -> Tensor:
        """Each node's incoming values, summed. `gcn` adds self-loops and normalises symmetrically."""

    @abstractmethod
    def attend(self, h: Tensor, source: Tensor, target: Tensor, layer: int, noise: "Noise | None") -> Tensor:
        """GAT's aggregation of [..., nodes, heads, width], from [..., nodes, heads] scores of either end."""

    @abstractmethod
    def pool(self, h: Tensor) -> Tensor:
        """Each graph's mean."""

    @abstractmethod
    def spread(self, values: Tensor) -> Tensor:
        """Each graph's value, for each of its nodes."""

    @abstractmethod
    def padded(self, h: Tensor) -> Tensor:
        """[..., graphs, most nodes, width], filled up with zeros."""

    def pool_clusters(self, shares: Tensor, h: Tensor) -> Tensor:
        """[..., graphs, clusters, width]: each graph's transposed `shares` times `h`, over its node count."""
        return self.pool((shares.unsqueeze(-1) * h.unsqueeze(-2)).flatten(-2)).unflatten(
            -1, (shares.shape[-1], -1)
        )

    def pick(self, values: Tensor, side: int) -> Tensor:
        """The value of one unit of each item."""
        return values.index_select(-2, self.items[:, side])

    def dot(self, values: Tensor) -> Tensor:
        """[..., items, 1]: the dot product of the values of each item's two units."""
        return (self.pick(values, 0) * self.pick(values, 1)).sum(-1, keepdim=True)


class EdgeListGraph(Graph):
    """One model's gathers and scatters, in operations that export to ONNX correctly."""

    def __init__(
        self, x: Tensor, edge_index: Tensor, batch: Tensor | None = None, items: Tensor | None = None
    ) -> None:
        self.x = x if x.is_floating_point() else x.float()
        self.nodes = x.shape[0]
        self.source, self.target = edge_index[0], edge_index[1]
        self.other = (self.source != self.target).to(self.x.dtype)[:, None]
        if items is not None:
            self.items = items
        if batch is not None:
            self.batch = batch
            self.count: Any = batch.max().item() + 1
            torch._check(self.count >= 1)
            self.sizes = _add(torch.ones_like(self.x[:, :1]), batch, self.count)

    def aggregate(self, h: Tensor, norm: Norm, layer: int) -> Tensor:
        if norm == "gcn":
            scale = (self._collect(self.other) + 1).rsqrt()
            h = h * scale
            return (self._collect(h[self.source] * self.other) + h) * scale
        total = self._collect(h[self.source])
        return total if norm == "sum" else total / self._collect(torch.ones_like(self.other)).clamp(min=1)

    def attend(self, h: Tensor, source: Tensor, target: Tensor, layer: int, noise: "Noise | None") -> Tensor:
        edge = F.leaky_relu(source[self.source] + target[self.target], ATTENTION_SLOPE)
        loop = F.leaky_relu(source + target, ATTENTION_SLOPE)
        peak = loop.scatter_reduce(0, self.target[:, None].expand_as(edge), edge, "amax").detach()
        edge, loop = (edge - peak[self.target]).exp() * self.other, (loop - peak).exp()
        total = self._collect(edge) + loop
        if noise is not None:
            edge, loop = edge * noise.mask(edge), loop * noise.mask(loop)
        messages = (h[self.source] * edge.unsqueeze(-1)).flatten(1)
        summed = self._collect(messages).unflatten(1, (h.shape[1], -1)) + h * loop.unsqueeze(-1)
        return summed / total.unsqueeze(-1)

    def pool(self, h: Tensor) -> Tensor:
        return _add(h, self.batch, self.count) / self.sizes.clamp(min=1)

    def spread(self, values: Tensor) -> Tensor:
        return values[self.batch]

    def padded(self, h: Tensor) -> Tensor:
        sizes = self.sizes[:, 0].long()
        most: Any = sizes.max().item()
        torch._check(most >= 1)
        place = torch.arange(self.nodes, device=h.device)
        order = (self.batch * self.nodes + place).argsort()
        owner = self.batch[order]
        slot = owner * most + place - (sizes.cumsum(0) - sizes)[owner]
        return _add(h[order], slot, self.count * most).reshape(self.count, most, h.shape[1])

    def _collect(self, messages: Tensor) -> Tensor:
        return _add(messages, self.target, self.nodes)


def _add(values: Tensor, index: Tensor, size: Any) -> Tensor:
    # `index_add` exports as an overwrite where indices repeat; `scatter_add` exports correctly.
    return values.new_zeros(size, values.shape[1]).scatter_add(0, index[:, None].expand_as(values), values)
