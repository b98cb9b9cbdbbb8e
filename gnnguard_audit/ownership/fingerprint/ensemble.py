"""Many models' answers on one fingerprint, with gradients to its attributes and edges."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.networks import fast
from gnnguard_audit.networks.network import Network
from gnnguard_audit.ownership.fingerprint.graphs import Fingerprint
from gnnguard_audit.settings.recipe import Architecture

if TYPE_CHECKING:
    from gnnguard_audit.networks.fast.stack import FixedStack


class Ensemble:
    """Built-in models run as one stack for each architecture, on a dense adjacency.

    The owner's modules run one by one on the discrete graph. They move the attributes only: PyG's layers
    have no gradient for an absent edge, and a weight or a mask gives a poor guess at one.
    """

    def __init__(self, models: Sequence[Checkpoint], dataset: Dataset, device: torch.device) -> None:
        self.models, self.dataset, self.device = models, dataset, device
        groups: dict[Architecture, list[int]] = defaultdict(list)
        others = []
        for index, model in enumerate(models):
            if isinstance(model.blueprint, Architecture) and fast.available():
                groups[replace(model.blueprint, dropout=0.0)].append(index)
            else:
                others.append(index)
        self.stacks = [self._stack([models[index] for index in members]) for members in groups.values()]
        self.modules = [models[index].load(dataset, device) for index in others]
        for loaded in self.modules:
            loaded.module.requires_grad_(False)
        places = [index for members in (*groups.values(), others) for index in members]
        self.order = torch.tensor(places).argsort().to(device)

    def only(self, chosen: Tensor) -> "Ensemble":
        """The models of a mask."""
        return Ensemble(list(compress(self.models, chosen.tolist())), self.dataset, self.device)

    def __call__(self, fingerprint: Fingerprint) -> Tensor:
        """[models, items, width] logits."""
        answers = self._of_stacks(fingerprint) if self.stacks else []
        if self.modules:
            query = fingerprint.query(self.dataset)
            answers.append(torch.stack([model.logits(query) for model in self.modules]))
        return torch.cat(answers)[self.order]

    def _stack(self, models: Sequence[Checkpoint]) -> "FixedStack":
        from gnnguard_audit.networks.fast.stack import FixedStack

        network = cast(Network, models[0].load(self.dataset).module)
        return FixedStack(network, [model.weights for model in models], self.device)

    def _of_stacks(self, fingerprint: Fingerprint) -> list[Tensor]:
        from gnnguard_audit.networks.fast.dense import DenseGraph

        graph = DenseGraph(**fingerprint.tensors(), weight=self._edge_weight)
        return [self.dataset.head.logits(stack(graph, len(self.order)), "logits") for stack in self.stacks]

    @cached_property
    def _edge_weight(self) -> float | None:
        """What `Fingerprint.query` gives each edge, so that the models here see what a suspect sees."""
        weight = self.dataset.graph.with_edges(torch.zeros(2, 1, dtype=torch.long)).edge_weight
        return None if weight is None else float(weight)
