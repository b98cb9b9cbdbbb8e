"""The operations that a built-in model needs of a graph, and their plainest form."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.models.builtin.compiled import pairs
from gnnguard_audit.models.builtin.compiled.attention import ATTENTION_SLOPE
from gnnguard_audit.models.builtin.compiled.clusters import Clusters, Softmax
from gnnguard_audit.models.builtin.compiled.kernel import takes
from gnnguard_audit.query import one_an_edge

if TYPE_CHECKING:
    from gnnguard_audit.models.builtin.run import Noise

Norm = Literal["gcn", "weighted", "mean", "sum", "own"]
NODES = -2  # in place of a layer's number: a head's pass from all the nodes to all the nodes


class Graph(ABC):
    """Node values are [..., nodes, width], and graph values [..., graphs, width]."""

    x: Any  # [..., nodes, features], dense, a `SparseMatrix` or `SharedFeatures`
    items: Tensor  # [..., items, arity]
    compiled = False  # whether the CPU's compiled loops may stand in for torch's operations
    convolution: Norm = "gcn"  # a GCN layer's norm: `weighted` where the edges have weights

    def compiles(self, values: Tensor) -> bool:
        return self.compiled and takes(values)

    @cached_property
    def spans(self) -> Tensor:
        """[graphs, 2]: each graph's first node, and the one after its last. Only compiled loops read it."""
        raise NotImplementedError

    def roots(self, h: Any, layer: int) -> Any:
        """The rows of a layer's input whose output is needed."""
        return h

    def product(self, matrix: Any, h: Tensor) -> Tensor:
        """Of one of this graph's `SparseMatrix`es."""
        return matrix @ h

    def by_node(self, h: Tensor) -> Tensor:
        """The last layer's output, with a row for each node."""
        return h

    @abstractmethod
    def aggregate(self, h: Tensor, norm: Norm, layer: int) -> Tensor:
        """Each node's incoming values, summed. `gcn` adds self-loops and normalises symmetrically.

        `weighted` is `gcn` with the edges' weights, as in PyG's `gcn_norm`: a node's last self-loop keeps its
        weight, and a node without one gets a loop of weight 1. No other norm reads the weights.

        `own` adds a node's own value, and is asked only of a compiled graph.
        """

    def with_neighbours(self, h: Tensor, eps: Tensor, layer: int) -> Tensor:
        """GIN's aggregation: the incoming values, and 1 + `eps` times a node's own."""
        # It is a buffer, so a recording of the training may rely on this test.
        if self.compiled and not eps.numpy().any():
            return self.aggregate(h, "own", layer)
        return self.aggregate(h, "sum", layer).addcmul(self.roots(h, layer), 1 + eps)

    def attention(self, h: Tensor, vectors: Tensor, layer: int, noise: "Noise | None") -> Tensor:
        """`attend` on the heads side by side, with [..., 2, heads, width] vectors that score either end."""
        heads, width = vectors.shape[-2:]
        # Every head's two scores in one product: each row of `scorer` is zero outside its head's columns.
        own = torch.eye(heads, device=h.device).repeat_interleave(width, 1)
        scorer = (vectors.flatten(-2).unsqueeze(-2) * own).flatten(-3, -2)
        scores = (scorer @ h.mT).mT
        h = h.unflatten(-1, (heads, -1))
        return self.attend(h, scores[..., :heads], scores[..., heads:], layer, noise).flatten(-2)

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

    def softmax(self, scores: Tensor) -> Tensor:
        """Over a few columns."""
        if self.compiles(scores):
            return Softmax.apply(scores)
        return scores.mT.softmax(-2).mT.contiguous()  # faster along the longer axis

    def pool_clusters(self, shares: Tensor, h: Tensor) -> Tensor:
        """[..., graphs, clusters, width]: each graph's transposed `shares` times `h`, over its node count."""
        if self.compiles(h):
            return Clusters.apply(shares, h, self.spans)
        return self.pool((shares.unsqueeze(-1) * h.unsqueeze(-2)).flatten(-2)).unflatten(
            -1, (shares.shape[-1], -1)
        )

    def pick(self, values: Tensor, side: int) -> Tensor:
        """The value of one unit of each item."""
        return values.index_select(-2, self.items[:, side])

    def agreement(self, h: Tensor, values: Tensor) -> Tensor:
        """[..., nodes, 1]: the dot product of each node's value with its graph's."""
        if self.compiles(h):
            return pairs.Dots.apply(h.unsqueeze(-2), values, self._owners)
        return (h * self.spread(values)).sum(-1, keepdim=True)

    def dots(self, slices: Tensor, values: Tensor) -> Tensor:
        """[..., items, slices]: the first unit's [..., units, slices, width] times the second's value."""
        if self.compiles(values):
            return pairs.Dots.apply(slices, values, self.items)
        first = self.pick(slices.flatten(-2), 0).unflatten(-1, slices.shape[-2:])
        return (first * self.pick(values, 1).unsqueeze(-2)).sum(-1)

    def contrast(self, values: Tensor) -> Tensor:
        """[..., items, 2 * width]: the absolute difference of the two units' values, and their product."""
        if self.compiles(values):
            return pairs.Contrast.apply(values, self.items)
        first, second = self.pick(values, 0), self.pick(values, 1)
        return torch.cat([(first - second).abs(), first * second], -1)

    def histogram(self, h: Tensor, bins: int) -> Tensor:
        """[..., items, bins] counts of the sigmoid dot products between the nodes of each item's graphs."""
        if self.compiles(h):
            return pairs.histogram(h, self.spans, self.items, bins)
        padded = self.padded(torch.cat([h, torch.ones_like(h[..., :1])], -1))
        first, second = (
            self.pick(padded.flatten(-2), s).unflatten(-1, (-1, padded.shape[-1])) for s in (0, 1)
        )
        similarity = (first[..., :-1] @ second[..., :-1].mT).sigmoid().flatten(-2)
        present = (first[..., -1:] * second[..., -1:].mT).flatten(-2)
        places = (similarity.nan_to_num() * bins).long().clamp(max=bins - 1)
        return present.new_zeros(*present.shape[:-1], bins).scatter_add(-1, places, present)

    @cached_property
    def _owners(self) -> Tensor:
        """[nodes, 2]: each node, and its graph."""
        graphs = self.spread(torch.arange(len(self.spans))[:, None])
        return torch.cat([torch.arange(len(graphs))[:, None], graphs], 1)


class EdgeListGraph(Graph):
    """One model's gathers and scatters, in operations that export to ONNX correctly."""

    def __init__(
        self,
        x: Tensor,
        edge_index: Tensor,
        batch: Tensor | None = None,
        items: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> None:
        self.x = x if x.is_floating_point() else x.float()
        self.nodes = x.shape[0]
        self.source, self.target = edge_index[0], edge_index[1]
        self.other = (self.source != self.target).to(self.x.dtype)[:, None]
        if (weights := one_an_edge(edge_weight)) is not None:
            self.convolution, self.weights = "weighted", weights.to(self.x.dtype)[:, None]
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
        if norm == "weighted":
            edges, loops = self.weights * self.other, self._loop_weights()
            scale = inverse_root(self._collect(edges) + loops)
            h = h * scale
            return (self._collect(h[self.source] * edges) + h * loops) * scale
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

    def _loop_weights(self) -> Tensor:
        places = torch.arange(1, self.source.shape[0] + 1, device=self.x.device)
        places = places * (self.source == self.target).long()
        last = places.new_zeros(self.nodes).scatter_reduce(0, self.target, places, "amax")
        return torch.cat([self.weights.new_ones(1, 1), self.weights])[last]


def inverse_root(degree: Tensor) -> Tensor:
    """Zero for a degree of zero, as in PyG, and for a negative one, where PyG gives NaN: reference models
    must train on a signed graph too."""
    return torch.where(degree > 0, degree, torch.inf).rsqrt()


def _add(values: Tensor, index: Tensor, size: Any) -> Tensor:
    # `index_add` exports as an overwrite where indices repeat; `scatter_add` exports correctly.
    return values.new_zeros(size, values.shape[1]).scatter_add(0, index[:, None].expand_as(values), values)
