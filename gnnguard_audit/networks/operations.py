"""The operations that a readout needs of a graph, and their plain form on an edge list."""

from abc import ABC, abstractmethod
from typing import Any, Literal

import torch
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from gnnguard_audit.core.graph import as_edge_weights


class GraphOperations(ABC):
    """Node values are [..., nodes, width], and graph values [..., graphs, width]."""

    items: Tensor  # [..., items, arity]

    @abstractmethod
    def propagate(self, h: Tensor, norm: Literal["gcn", "sum"]) -> Tensor:
        """Each node's incoming values, summed. `gcn` adds self-loops and normalises symmetrically."""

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
        pooled = self.pool((shares.unsqueeze(-1) * h.unsqueeze(-2)).flatten(-2))
        return pooled.unflatten(-1, (shares.shape[-1], -1))

    def agreement(self, h: Tensor, values: Tensor) -> Tensor:
        """[..., nodes, 1]: the dot product of each node's value and its graph's."""
        return (h * self.spread(values)).sum(-1, keepdim=True)

    def pick(self, values: Tensor, side: int) -> Tensor:
        """The value of one unit of each item."""
        return values.index_select(-2, self.items[:, side])

    def dots(self, slices: Tensor, values: Tensor) -> Tensor:
        """[..., items, slices]: the first unit's [..., units, slices, width] times the second's value."""
        first = self.pick(slices.flatten(-2), 0).unflatten(-1, slices.shape[-2:])
        return (first * self.pick(values, 1).unsqueeze(-2)).sum(-1)

    def contrast(self, values: Tensor) -> Tensor:
        """[..., items, 2 * width]: the absolute difference of the two units' values, and their product."""
        first, second = self.pick(values, 0), self.pick(values, 1)
        return torch.cat([(first - second).abs(), first * second], -1)

    def histogram(self, h: Tensor, bins: int) -> Tensor:
        """[..., items, bins] counts of the sigmoid dot products between the nodes of each item's graphs."""
        padded = self.padded(torch.cat([h, torch.ones_like(h[..., :1])], -1))
        first, second = (
            self.pick(padded.flatten(-2), s).unflatten(-1, (-1, padded.shape[-1])) for s in (0, 1)
        )
        similarity = (first[..., :-1] @ second[..., :-1].mT).sigmoid().flatten(-2)
        present = (first[..., -1:] * second[..., -1:].mT).flatten(-2)
        places = (similarity.nan_to_num() * bins).long().clamp(max=bins - 1)
        return present.new_zeros(*present.shape[:-1], bins).scatter_add(-1, places, present)


class EdgeListGraph(GraphOperations):
    """One model's gathers and scatters, in operations that export to ONNX correctly."""

    def __init__(
        self,
        x: Tensor,
        edge_index: Tensor,
        batch: Tensor | None = None,
        items: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> None:
        self.x = (x if x.is_floating_point() else x.float()).reshape(x.shape[0], -1)
        self.nodes, self.edge_index, self.edge_weight = x.shape[0], edge_index, as_edge_weights(edge_weight)
        if items is not None:
            self.items = items
        if batch is not None:
            self.batch = batch
            self.count: Any = batch.max().item() + 1
            torch._check(self.count >= 1)
            self.sizes = _add(torch.ones_like(self.x[:, :1]), batch, self.count)

    def propagate(self, h: Tensor, norm: Literal["gcn", "sum"]) -> Tensor:
        if norm == "sum":
            return _add(h[self.edge_index[0]], self.edge_index[1], self.nodes)
        edges, weights = gcn_norm(self.edge_index, num_nodes=self.nodes, dtype=h.dtype)
        return _add(h[edges[0]] * weights[:, None], edges[1], self.nodes)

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


def _add(values: Tensor, index: Tensor, size: Any) -> Tensor:
    # `index_add` exports as an overwrite where indices repeat; `scatter_add` exports correctly.
    return values.new_zeros(size, values.shape[1]).scatter_add(0, index[:, None].expand_as(values), values)
