"""What the fast layers need of a graph, beyond a readout's operations."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor

from gnnguard_audit.networks.fast.compiled import pairs
from gnnguard_audit.networks.fast.noise import WindowNoise
from gnnguard_audit.networks.operations import GraphOperations

Norm = Literal["gcn", "weighted", "mean", "sum"]
READOUT = -2  # in place of a layer's number: a pass from all the nodes to all the nodes


class LoopedEdges(ABC):
    """A layer's edges and one self-loop a node, for each head of attention.

    Node values are [..., nodes, heads]. Edge values have a shape of the subclass's own.
    """

    counts: Tensor  # how often each edge occurs

    @abstractmethod
    def sum_of_ends(self, source: Tensor, target: Tensor) -> Tensor: ...

    @abstractmethod
    def shifted(self, scores: Tensor) -> Tensor:
        """Less a constant for each target, so that their exponentials are finite."""

    @abstractmethod
    def total(self, values: Tensor) -> Tensor:
        """Each target's sum."""

    @abstractmethod
    def aggregate(self, weights: Tensor, h: Tensor) -> Tensor:
        """Each target's weighted sum of its sources' [..., nodes, heads, width]."""

    def mask(self, noise: WindowNoise) -> Tensor:
        """A dropout mask. Only graphs that are trained on have one."""
        raise NotImplementedError


class FastGraph(GraphOperations):
    x: Any  # [..., nodes, features], dense or a `SparseMatrix`
    nodes: int  # of one model, that the answers depend on
    convolution: Norm = "gcn"  # a GCN layer's norm: `weighted` where the edges have weights

    @abstractmethod
    def aggregate(self, h: Tensor, norm: Norm, layer: int) -> Tensor:
        """As `propagate`. `weighted` is `gcn` with the edges' weights, as in PyG's `gcn_norm`: a node's last
        self-loop keeps its weight, and a node without one gets a loop of weight 1."""

    @abstractmethod
    def looped_edges(self, layer: int, heads: int) -> LoopedEdges: ...

    def attended(
        self, h: Tensor, vectors: Tensor, bias: Tensor, slope: float, relu: bool, layer: int
    ) -> Tensor:
        """As `compiled.attention.Attention`. Only a graph that `compiles` has it."""
        raise NotImplementedError

    def propagate(self, h: Tensor, norm: Literal["gcn", "sum"]) -> Tensor:
        return self.aggregate(h, norm, READOUT)

    def roots(self, h: Any, layer: int) -> Any:
        """The rows of a layer's input whose output is needed."""
        return h

    def for_nodes(self, h: Tensor) -> Tensor:
        """The last layer's output, with a row for each node that the readout reads."""
        return h

    def compiles(self, values: Tensor) -> bool:
        """Whether a compiled loop may take these."""
        return False

    @property
    def has_empty_graphs(self) -> bool:
        return False

    def dots(self, slices: Tensor, values: Tensor) -> Tensor:
        if self.compiles(values):
            return pairs.Dots.apply(slices, values, self.items)
        return super().dots(slices, values)

    def contrast(self, values: Tensor) -> Tensor:
        return pairs.Contrast.apply(values, self.items) if self.compiles(values) else super().contrast(values)

    def keep(self, key: Any, build: Callable[[], Any]) -> Any:
        """Built once for all the passes over this graph."""
        if key not in self._kept:
            self._kept[key] = build()
        return self._kept[key]

    @cached_property
    def _kept(self) -> dict[Any, Any]:
        return {}


def inverse_root(degree: Tensor) -> Tensor:
    """Zero for a degree of zero, as in PyG, and for a negative one, where PyG gives NaN: reference models
    must train on a signed graph too."""
    return torch.where(degree > 0, degree, torch.inf).rsqrt()
