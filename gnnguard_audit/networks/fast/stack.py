"""Networks of one architecture as one set of stacked weights, to train or to ask together."""

from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.query import Query
from gnnguard_audit.networks.fast.dense import DenseGraph
from gnnguard_audit.networks.fast.layers import FastPass
from gnnguard_audit.networks.fast.listed import ListedGraph
from gnnguard_audit.networks.fast.matrix import SparseMatrix
from gnnguard_audit.networks.fast.merged import MergedGraph, repays_merging
from gnnguard_audit.networks.fast.noise import WindowNoise
from gnnguard_audit.networks.fast.sparse import SparseGraph
from gnnguard_audit.networks.network import Network

# On the CPU a stack is run in chunks of this many nodes, over all their models, which its cache can hold.
CACHED_NODES = 30_000
# Beyond this many hidden values, the models' activations are not kept for the gradient but computed again.
KEPT_VALUES = 100_000_000
# Hundreds of models answer the same few queries, so a query is prepared once.
_PREPARED: WeakKeyDictionary[Query, dict[tuple[int, torch.device], SparseGraph]] = WeakKeyDictionary()


def answer(network: Network, query: Query, device: torch.device) -> Tensor:
    """[items, width] logits of one network, with no dropout."""
    graphs, depth = _PREPARED.setdefault(query, {}), network.architecture.layers
    if (depth, device) not in graphs:
        # Made from a copy, so that the entry does not keep its own key alive.
        graphs[depth, device] = SparseGraph(query.to("cpu"), depth, device)
    return network.answer(FastPass(graphs[depth, device]))


class TrainedStack:
    """Each network has its own query, and ends as it would alone, up to rounding. A single network has no
    axis of models. With `any_items`, each pass may ask for other items of the same graphs."""

    def __init__(
        self,
        networks: Sequence[Network],
        queries: Sequence[Query],
        seeds: Sequence[int],
        device: torch.device,
        any_items: bool,
    ) -> None:
        self.template, self.count, self.device = networks[0], len(networks), device
        self.any_items, self.graph = any_items, self._graph(queries, any_items)
        rate = self.template.architecture.dropout
        self.noise = WindowNoise(rate, seeds) if rate else None
        self.own = self.template.state_dict(keep_vars=True)
        states = [network.state_dict() for network in networks]
        self.leaves = {
            name: self._flipped(name, torch.stack([state[name] for state in states]).squeeze(0))
            .contiguous()
            .to(device)
            .requires_grad_(tensor.requires_grad)
            for name, tensor in self.own.items()
        }

    def forward(self, items: Tensor) -> Tensor:
        if self.any_items:
            self.graph.items = items
        return self._answer(self.graph, self.noise)

    def learner(self, query: Query) -> Callable[[Tensor], Tensor]:
        """As `forward`, on another query."""
        graph = self._graph([query] * self.count)
        return lambda _: self._answer(graph, self.noise)

    def evaluator(self, query: Query) -> Callable[[], Tensor]:
        """What gives each network's present answers to one query, with no dropout."""
        graph = self._graph([query] * self.count)
        return lambda: self._answer(graph, None)

    def weights(self) -> list[Tensors]:
        stacks = {
            name: self._flipped(name, leaf.detach()).cpu().reshape(-1, *self.own[name].shape)
            for name, leaf in self.leaves.items()
        }
        return [
            {name: stack[i].clone(memory_format=torch.contiguous_format) for name, stack in stacks.items()}
            for i in range(self.count)
        ]

    def _graph(self, queries: Sequence[Query], whole: bool = False) -> SparseGraph:
        shape = self.template.architecture
        if self.count == 1 and repays_merging(queries[0], shape):
            return MergedGraph(queries[0], shape, self.device, whole)
        return SparseGraph(queries[0] if self.count == 1 else queries, shape.layers, self.device, whole)

    def _answer(self, graph: SparseGraph, noise: WindowNoise | None) -> Tensor:
        weights = {self.own[name]: self._flipped(name, leaf) for name, leaf in self.leaves.items()}
        return self.template.answer(FastPass(graph, weights, noise))

    def _flipped(self, name: str, stack: Tensor) -> Tensor:
        """A sparse product wants the first layer's weights as [features, outputs], so they are trained so."""
        first = name.startswith("convs.0.") and self.own[name].dim() == 2
        return stack.mT if first and isinstance(self.graph.x, SparseMatrix) else stack


class FixedStack:
    """Frozen weights of several models of one architecture, differentiable with respect to a dense graph."""

    def __init__(self, network: Network, states: Sequence[Tensors], device: torch.device) -> None:
        self.network, self.count, self.on_cpu = network, len(states), device.type == "cpu"
        self.weights = {
            tensor: torch.stack([state[name] for state in states]).float().to(device)
            for name, tensor in network.state_dict(keep_vars=True).items()
        }

    def __call__(self, graph: DenseGraph, models: int) -> Tensor:
        """[models, items, width] logits. `models` counts those of all the stacks that share one gradient."""
        nodes, shape, answers = len(graph.x), self.network.architecture, []
        size = max(1, CACHED_NODES // nodes) if self.on_cpu else self.count
        large = self.on_cpu and models * nodes * shape.hidden * shape.layers > KEPT_VALUES
        alone = isinstance(graph, ListedGraph)  # its loops take one model, with no axis of models
        for start in range(0, self.count, 1 if alone else size):
            chosen = start if alone else slice(start, start + size)
            run = FastPass(graph, {own: stack[chosen] for own, stack in self.weights.items()})
            if large and torch.is_grad_enabled():
                answers.append(checkpoint(self.network.answer, run, use_reentrant=False))
            else:
                answers.append(self.network.answer(run))
        return torch.stack(answers) if alone else torch.cat(answers)
