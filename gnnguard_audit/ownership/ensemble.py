"""Many models' answers on one fingerprint, with gradients to its attributes and edges."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from gnnguard_audit.models.blueprint import Weighted
from gnnguard_audit.models.builtin.dense import DenseGraph
from gnnguard_audit.models.builtin.matrix import SPARSE_WIDTH
from gnnguard_audit.models.builtin.run import Run
from gnnguard_audit.models.builtin.shared import SharedFeatures
from gnnguard_audit.models.builtin.small import SmallGraphs
from gnnguard_audit.ownership.fingerprint import Fingerprint, Variable
from gnnguard_audit.query import one_an_edge
from gnnguard_audit.settings.recipe import Architecture
from gnnguard_audit.tasks.base import Dataset

# On the CPU a stack is run in chunks of this many nodes, over all their models, which its cache can hold.
CACHED_NODES = 30_000
# Beyond this many hidden values, the models' activations are not kept for the gradient but computed again.
KEPT_VALUES = 50_000_000


class Ensemble:
    """Built-in models run as one stack for each architecture, on a dense adjacency.

    The owner's modules run one by one on the discrete graph. They move the attributes only: PyG's layers
    have no gradient for an absent edge, and a weight or a mask gives a poor guess at one.
    """

    def __init__(self, models: Sequence[Weighted], dataset: Dataset, device: torch.device) -> None:
        self.models, self.dataset, self.device = models, dataset, device
        # What `Fingerprint.query` gives each edge, so that the models here see what a suspect sees.
        weight = one_an_edge(dataset.graph.with_edges(torch.zeros(2, 1, dtype=torch.long)).edge_weight)
        self._weight = None if weight is None else float(weight)
        self._features: SharedFeatures | None = None
        self._chunks: dict[int, list[tuple[Any, dict[Tensor, Tensor]]]] = {}
        groups: dict[Architecture, list[int]] = defaultdict(list)
        others = []
        for index, model in enumerate(models):
            if isinstance(model.blueprint, Architecture):
                groups[replace(model.blueprint, dropout=0.0)].append(index)
            else:
                others.append(index)
        self.stacks: list[tuple[Any, dict[Tensor, Tensor]]] = []
        self.on_cpu = device.type == "cpu"
        for members in groups.values():
            network = models[members[0]].load(dataset).module
            weights = {
                tensor: torch.stack([models[index].weights[name] for index in members]).float().to(device)
                for name, tensor in network.state_dict(keep_vars=True).items()
            }
            self.stacks.append((network, weights))
        self.modules = [models[index].load(dataset, device) for index in others]
        for model_of_owner in self.modules:
            model_of_owner.module.requires_grad_(False)
        self.order = (
            torch.tensor([i for members in (*groups.values(), others) for i in members]).argsort().to(device)
        )

    def only(self, chosen: Tensor) -> "Ensemble":
        """The models of a mask."""
        return Ensemble(list(compress(self.models, chosen.tolist())), self.dataset, self.device)

    def __call__(self, fingerprint: Fingerprint) -> Tensor:
        """[models, items, width] logits."""
        graph, nodes, answers, values = self._graph(fingerprint), len(fingerprint.x), [], 0
        for network, weights in self._in_chunks(
            max(1, CACHED_NODES // nodes) if self.on_cpu else len(self.order)
        ):
            run, shape = Run(graph, weights), network.architecture
            values += len(next(iter(weights.values()))) * nodes * shape.hidden * shape.layers
            again = self.on_cpu and values > KEPT_VALUES and torch.is_grad_enabled()
            logits = checkpoint(network.answer, run, use_reentrant=False) if again else network.answer(run)
            answers.append(self.dataset.space.logits(logits, "logits"))
        if self.modules:
            query = fingerprint.query(self.dataset)
            answers.append(torch.stack([model.logits(query) for model in self.modules]))
        return torch.cat(answers)[self.order]

    def _graph(self, fingerprint: Fingerprint) -> DenseGraph:
        x, adjacency, present = fingerprint.x, fingerprint.adjacency, fingerprint.present
        if not self.on_cpu:
            return DenseGraph(x, adjacency, present, fingerprint.items, self._weight)
        # A fingerprint may come from a file, and a compiled loop would not check its items.
        items = torch.arange(len(x) if self.dataset.graph.batch is None else len(present))[fingerprint.items]
        moving = fingerprint.moving if isinstance(fingerprint, Variable) else slice(None)
        graph = SmallGraphs(x, adjacency, present, items, moving, self._weight)
        if x.shape[1] >= SPARSE_WIDTH:
            graph.x = self._features = SharedFeatures(x, self._features)
        return graph

    def _in_chunks(self, size: int) -> list[tuple[Any, dict[Tensor, Tensor]]]:
        """The same tensors at each call, since products are kept under them."""
        if size not in self._chunks:
            self._chunks[size] = [
                (network, dict(zip(weights, chunk, strict=True)))
                for network, weights in self.stacks
                for chunk in zip(*(stack.split(size) for stack in weights.values()), strict=True)
            ]
        return self._chunks[size]
