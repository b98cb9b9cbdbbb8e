"""What a task's answers mean: classes, one yes-or-no, or a number.

All methods work on *logits*, [..., items, width]: the one form that every kind of output is turned into.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.settings.recipe import Output

# Below this a float32 probability is rounding, not information.
FLOOR = 1e-7
LABEL_LOGIT = 4.0


@dataclass(frozen=True)
class Space(ABC):
    width: int
    id: ClassVar[str]  # stored in bundles, so it never changes
    metric: ClassVar[str]

    @abstractmethod
    def output_of(self, raw: Tensor) -> Output:
        """The kind of output that these [items, columns] answers on real data are."""

    @abstractmethod
    def logits(self, raw: Tensor, output: Output) -> Tensor:
        """Raises ValueError if the answers cannot be of that kind."""

    @abstractmethod
    def soft(self, logits: Tensor) -> Tensor:
        """Probabilities, or the number itself."""

    def soften(self, logits: Tensor, temperature: float) -> Tensor:
        return self.soft(logits / temperature)

    def stabilised(self, logits: Tensor) -> Tensor:
        """`soft`, on a scale where a model's chance errors are of one size throughout."""
        return self.soft(logits)

    def centred(self, logits: Tensor) -> Tensor:
        """Without any offset that means nothing."""
        return logits

    @abstractmethod
    def hard(self, logits: Tensor) -> Tensor:
        """[..., items] labels."""

    @abstractmethod
    def targets(self, labels: Tensor) -> Tensor:
        """[items] labels in the form that `soft` gives."""

    @abstractmethod
    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """[..., items] losses."""

    @abstractmethod
    def score(self, logits: Tensor, labels: Tensor) -> float:
        """The task's `metric`."""

    @abstractmethod
    def chance(self, labels: Tensor) -> float:
        """The best `metric` that a constant answer gets."""


@dataclass(frozen=True)
class Classes(Space):
    id, metric = "classes", "accuracy"

    def output_of(self, raw: Tensor) -> Output:
        columns = raw.shape[1]
        if columns == 1:
            return _binary_output(raw) if self.width == 2 else "labels"
        if columns != self.width:
            return "embeddings"
        if ((raw == 0) | (raw == 1)).all():
            return "labels"
        # The margins let rounded or noisy probabilities through; logits are never this close to a simplex.
        if raw.min() > -0.5 and abs(float(raw.sum(1).mean()) - 1) < 0.25 and raw.max() < 1.5:
            return "probs"
        return "log_probs" if raw.logsumexp(1).abs().max() < 1e-3 else "logits"

    def logits(self, raw: Tensor, output: Output) -> Tensor:
        if raw.shape[-1] == 1 and self.width == 2:
            half = Binary().logits(raw, output) / 2
            return torch.cat([-half, half], -1)
        if raw.shape[-1] == 1 and output == "labels":
            if ((raw != raw.round()) | (raw < 0) | (raw >= self.width)).any():
                raise ValueError(f"its single output is not a class number from 0 to {self.width - 1}")
            raw = self.targets(raw[..., 0].long())
        if raw.shape[-1] != self.width:
            raise ValueError(f"it gives {raw.shape[-1]} values an item, for {self.width} classes")
        if output == "labels":
            raw = raw * LABEL_LOGIT
        elif output == "probs":
            raw = raw.clamp(min=FLOOR).log()
        elif output == "log_probs":
            raw = raw.masked_fill(raw.isneginf(), torch.tensor(FLOOR).log())
        return raw - raw.mean(-1, keepdim=True)

    # A softmax over a short last axis is not vectorised; over the items' axis it is five times as fast.
    def soft(self, logits: Tensor) -> Tensor:
        return logits.mT.softmax(-2).mT

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return -(logits.mT.log_softmax(-2) * targets.mT).sum(-2)

    def stabilised(self, logits: Tensor) -> Tensor:
        return self.soft(logits).sqrt()

    def hard(self, logits: Tensor) -> Tensor:
        return logits.argmax(-1)

    def targets(self, labels: Tensor) -> Tensor:
        return F.one_hot(labels, self.width).float()

    def score(self, logits: Tensor, labels: Tensor) -> float:
        return float((self.hard(logits) == labels).double().mean())

    def chance(self, labels: Tensor) -> float:
        return int(labels.bincount().max()) / len(labels)


@dataclass(frozen=True)
class Binary(Space):
    width: int = 1
    id, metric = "binary", "ROC AUC"

    def output_of(self, raw: Tensor) -> Output:
        return _binary_output(raw) if raw.shape[1] == 1 else Classes(2).output_of(raw)

    def logits(self, raw: Tensor, output: Output) -> Tensor:
        if raw.shape[-1] != 1:
            return 2 * Classes(2).logits(raw, output)[..., 1:]
        if output == "labels":
            return (raw - 0.5) * LABEL_LOGIT
        if output == "logits":
            return raw
        return (raw.exp() if output == "log_probs" else raw).logit(FLOOR)

    def soft(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, targets.expand_as(logits), reduction="none")[..., 0]

    def stabilised(self, logits: Tensor) -> Tensor:
        return self.soft(logits).sqrt().asin()

    def hard(self, logits: Tensor) -> Tensor:
        return (logits[..., 0] > 0).long()

    def targets(self, labels: Tensor) -> Tensor:
        return labels.float()[..., None]

    def score(self, logits: Tensor, labels: Tensor) -> float:
        return auc(logits[:, 0], labels > 0)

    def chance(self, labels: Tensor) -> float:
        return 0.5


@dataclass(frozen=True)
class Similarity(Space):
    width: int = 1
    id, metric = "similarity", "rank correlation"

    def output_of(self, raw: Tensor) -> Output:
        return "logits" if raw.shape[1] == 1 else "embeddings"

    def logits(self, raw: Tensor, output: Output) -> Tensor:
        if raw.shape[-1] != 1:
            raise ValueError(f"it gives {raw.shape[-1]} values a pair, not one score")
        return raw

    def soft(self, logits: Tensor) -> Tensor:
        return logits

    def soften(self, logits: Tensor, temperature: float) -> Tensor:
        return logits

    def centred(self, logits: Tensor) -> Tensor:
        return logits - logits.mean(-2, keepdim=True)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return (logits - targets)[..., 0].square()

    def hard(self, logits: Tensor) -> Tensor:
        """The nearest thing to a label that a score has: one decimal."""
        return logits[..., 0].round(decimals=1)

    def targets(self, labels: Tensor) -> Tensor:
        return labels.float()[..., None]

    def score(self, logits: Tensor, labels: Tensor) -> float:
        return float(torch.stack([ranks(logits[:, 0]), ranks(labels)]).corrcoef()[0, 1].nan_to_num())

    def chance(self, labels: Tensor) -> float:
        return 0.0


SPACES: dict[str, Callable[[int], Space]] = {kind.id: kind for kind in (Classes, Binary, Similarity)}


def ranks(values: Tensor) -> Tensor:
    """Ranks from 1, with ties sharing their mean rank."""
    _, inverse, counts = values.unique(return_inverse=True, return_counts=True)
    return (counts.cumsum(0) - (counts.double() - 1) / 2)[inverse]


def auc(scores: Tensor, positive: Tensor) -> float:
    """The Mann-Whitney statistic; 0.5 where either side is empty."""
    count, rest = int(positive.sum()), int((~positive).sum())
    if not count or not rest:
        return 0.5
    return (float(ranks(scores)[positive].mean()) - (count + 1) / 2) / rest


def _binary_output(raw: Tensor) -> Output:
    if ((raw == 0) | (raw == 1)).all():
        return "labels"
    # Noise takes probabilities a little past their range. Logits go far past it or, early in training,
    # stay near zero.
    slack = 0.25 if raw.max() > 0.9 else 0
    return "probs" if raw.min() >= -slack and raw.max() <= 1 + slack else "logits"
