"""Many models' answers on one fingerprint, with gradients to its attributes and edges."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import compress
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.networks import fast
from gnnguard_audit.networks.encoding import Encoding, encoding_for
from gnnguard_audit.networks.network import Network
from gnnguard_audit.ownership.fingerprint.graphs import Fingerprint
from gnnguard_audit.settings.recipe import Architecture

if TYPE_CHECKING:
    from gnnguard_audit.networks.fast.dense import DenseGraph
    from gnnguard_audit.networks.fast.stack import FixedStack


class Ensemble:
    """Built-in models run as one stack for each architecture, on a dense adjacency.

    The owner's modules run one by one on the discrete graph. They move the attributes only: PyG's layers
    have no gradient for an absent edge, and a weight or a mask gives a poor guess at one.
    """

    def __init__(self, models: Sequence[Checkpoint], dataset: Dataset, device: torch.device) -> None:
        self.models, self.dataset, self.device = models, dataset, device

    @cached_property
    def _groups(self) -> tuple[list[list[int]], list[int]]:
        """The models of each stack, and the others."""
        groups: dict[Architecture, list[int]] = defaultdict(list)
        others = []
        for index, model in enumerate(self.models):
            design = model.blueprint
            if isinstance(design, Architecture) and fast.available():
                groups[replace(design, dropout=0.0)].append(index)
            else:
                others.append(index)
        return list(groups.values()), others

    @cached_property
    def stacks(self) -> list[FixedStack]:
        return [self._stack([self.models[index] for index in members]) for members in self._groups[0]]

    @cached_property
    def modules(self) -> list[ModuleModel]:
        loaded = [self.models[index].load(self.dataset, self.device) for index in self._groups[1]]
        for model in loaded:
            model.module.requires_grad_(False)
        return loaded

    @cached_property
    def order(self) -> Tensor:
        stacked, others = self._groups
        return (
            torch.tensor([index for members in (*stacked, others) for index in members])
            .argsort()
            .to(self.device)
        )

    def only(self, chosen: Tensor) -> Ensemble:
        """The models of a mask."""
        return Ensemble(list(compress(self.models, chosen.tolist())), self.dataset, self.device)

    def __call__(self, fingerprint: Fingerprint) -> Tensor:
        """[models, items, width] logits."""
        if fingerprint.in_place:
            query = fingerprint.query(self.dataset)
            with torch.no_grad():
                return torch.stack([m.load(self.dataset, self.device).logits(query) for m in self.models])
        answers = self._of_stacks(fingerprint) if self.stacks else []
        if self.modules:
            query = fingerprint.query(self.dataset)
            answers.append(torch.stack([model.logits(query) for model in self.modules]))
        return torch.cat(answers)[self.order]

    def _stack(self, models: Sequence[Checkpoint]) -> FixedStack:
        from gnnguard_audit.networks.fast.stack import FixedStack

        network = cast(Network, models[0].load(self.dataset).module)
        return FixedStack(network, [model.weights for model in models], self.device)

    def _of_stacks(self, fingerprint: Fingerprint) -> list[Tensor]:
        from gnnguard_audit.networks.fast.listed import graph_type

        @cache
        def graph(encoding: Encoding | None) -> DenseGraph:
            x, order = fingerprint.x, fingerprint.order
            if encoding:
                coded = encoding.features(fingerprint.query(self.dataset), x.cpu()[order]).to_dense()
                x = coded.new_zeros(len(x), encoding.width).index_copy(0, order, coded).to(self.device)
            return graph_type(x)(
                x, fingerprint.adjacency, fingerprint.present, fingerprint.items, self._edge_weight
            )

        answers = (
            s(graph(encoding_for(s.network.architecture, self.dataset)), len(self.order)) for s in self.stacks
        )
        return [self.dataset.head.logits(answer, "logits") for answer in answers]

    @cached_property
    def _edge_weight(self) -> float | None:
        """What `Fingerprint.query` gives each edge, so that the models here see what a suspect sees."""
        weight = self.dataset.sample.with_edges(torch.zeros(2, 1, dtype=torch.long)).edge_weight
        return None if weight is None else float(weight)
