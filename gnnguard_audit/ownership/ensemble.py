"""Many models' answers on one fingerprint, with gradients to its attributes and edges."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from gnnguard_audit.models.blueprint import Weighted
from gnnguard_audit.models.builtin.dense import DenseGraph
from gnnguard_audit.models.builtin.run import Run
from gnnguard_audit.ownership.fingerprint import Fingerprint
from gnnguard_audit.settings.recipe import Architecture
from gnnguard_audit.tasks.base import Dataset

# On the CPU a stack is run in chunks of this many nodes, over all their models, which its cache can hold.
CACHED_NODES = 30_000
KEPT_NODES = 2048


class Ensemble:
    """Built-in models run as one stack for each architecture, on a dense adjacency.

    The owner's modules run one by one on the discrete graph. They move the attributes only: PyG's layers
    have no gradient for an absent edge, and a weight or a mask gives a poor guess at one.
    """

    def __init__(self, models: Sequence[Weighted], dataset: Dataset, device: torch.device) -> None:
        self.dataset = dataset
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

    def __call__(self, fingerprint: Fingerprint) -> Tensor:
        """[models, items, width] logits."""
        graph = DenseGraph(fingerprint.x, fingerprint.adjacency, fingerprint.present, fingerprint.items)
        size = max(1, CACHED_NODES // len(fingerprint.x)) if self.on_cpu else len(self.order)
        answers = []
        for network, weights in self.stacks:
            for chunk in zip(*(stack.split(size) for stack in weights.values()), strict=True):
                run = Run(graph, dict(zip(weights, chunk, strict=True)))
                # All the models' activations on many graphs would take gigabytes, so they are computed again.
                again = self.on_cpu and len(fingerprint.x) > KEPT_NODES and torch.is_grad_enabled()
                logits = (
                    checkpoint(network.answer, run, use_reentrant=False) if again else network.answer(run)
                )
                answers.append(self.dataset.space.logits(logits, "logits"))
        if self.modules:
            query = fingerprint.query(self.dataset)
            answers.append(torch.stack([model.logits(query) for model in self.modules]))
        return torch.cat(answers)[self.order]
