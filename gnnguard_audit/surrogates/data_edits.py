"""Other data that an honest trainer or a thief might have, for the audit's own loop."""

from dataclasses import dataclass, replace

import torch

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.hashing import generator


@dataclass(frozen=True)
class Subset:
    """A random share of the training labels."""

    share: float
    seed: int

    def __call__(self, dataset: Dataset) -> Dataset:
        order = torch.randperm(len(dataset.train), generator=generator("subset", self.seed))
        return replace(dataset, train=dataset.train[order[: max(2, round(self.share * len(order)))]])


@dataclass(frozen=True)
class Resplit:
    """As many training labels, drawn from all the splits."""

    seed: int

    def __call__(self, dataset: Dataset) -> Dataset:
        labels = dataset.labelled
        if dataset.level.draw(dataset.train, dataset.graph):  # training draws the other labels itself
            labels = labels[labels.y == dataset.train.y[0]]
        order = torch.randperm(len(labels), generator=generator("resplit", self.seed))
        return replace(dataset, train=labels[order[: len(dataset.train)]])


@dataclass(frozen=True)
class OtherDomain:
    """Data of the same shape in which every feature means something else, to pretrain on."""

    seed: int

    def __call__(self, dataset: Dataset) -> Dataset:
        columns = torch.randperm(dataset.graph.width, generator=generator("domain", self.seed))
        return replace(dataset, graph=dataset.graph.with_features(dataset.graph.features[:, columns]))
