"""What a task's answers mean: classes, yes or no, or numbers.

All methods work on *logits*, [..., items, width]: the one form that every kind of output is turned into.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.outputs import Output

# Below this a float32 probability is rounding, not information.
FLOOR = 1e-7
LABEL_LOGIT = 4.0
MAX_CLASSES = 10_000


@dataclass(frozen=True)
class Head(ABC):
    width: int
    id: ClassVar[str]  # stored in bundles, so it never changes
    metric: ClassVar[str]
    has_classes: ClassVar[bool] = False  # whether a label is one of several classes
    numeric: ClassVar[bool] = False  # whether a label is any number
    exclusive: ClassVar[bool] = True  # whether the probabilities in several columns add up to 1
    # Whether `confidence` is the log-odds of a probability, which memorization is the gain in.
    has_probability: ClassVar[bool] = True

    @classmethod
    def of_labels(cls, y: Any, count: int, where: str) -> tuple["Head", Tensor, Tensor]:
        """The head that fits the data's `y`, its labels, and a mask of the items that have one.

        The labels are [count], or [count, width] with NaN for each one that is missing.
        """
        raise NotImplementedError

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

    def learnable(self, targets: Tensor, answers: Callable[[], Tensor] | None = None) -> Tensor:
        """Targets on the scale at which a new model learns them, or that of a model's present `answers`."""
        return targets

    def stabilised(self, logits: Tensor) -> Tensor:
        """`soft`, on a scale where a model's chance errors are of one size throughout."""
        return self.soft(logits)

    def centred(self, logits: Tensor) -> Tensor:
        """Without any offset that means nothing."""
        return logits

    @abstractmethod
    def hard(self, logits: Tensor) -> Tensor:
        """[..., items] labels."""

    def correct(self, logits: Tensor, labels: Tensor) -> Tensor:
        """[items]: whether every label that is known is answered."""
        return ((self.hard(logits) == labels) | labels.isnan()).reshape(len(labels), -1).all(1)

    @abstractmethod
    def targets(self, labels: Tensor) -> Tensor:
        """[items] labels in the form that `soft` gives."""

    @abstractmethod
    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """[..., items] losses."""

    @abstractmethod
    def confidence(self, logits: Tensor, labels: Tensor, trained: Tensor) -> Tensor:
        """[items]: how well each answer fits its label. `trained` are all the training labels."""

    @abstractmethod
    def score(self, logits: Tensor, labels: Tensor) -> float:
        """The task's `metric`."""

    @abstractmethod
    def chance(self, labels: Tensor) -> float:
        """The best `metric` that a constant answer gets."""


@dataclass(frozen=True)
class Classes(Head):
    id, metric, has_classes = "classes", "accuracy", True

    @classmethod
    def of_labels(cls, y: Any, count: int, where: str) -> tuple[Head, Tensor, Tensor]:
        if not isinstance(y, Tensor):
            raise AuditError(where, "there are no labels `y`", "Give one class number for each item.")
        if y.dim() == 2 and y.shape[1] > 1:
            return SeveralLabels.of_labels(y, count, where)
        y = y.flatten().double().nan_to_num(-1)
        if len(y) != count:
            raise AuditError(where, f"`y` has {len(y)} labels for {count} items", "Give one label for each.")
        if (y != y.round()).any() or y.max() >= MAX_CLASSES:
            cause = f"`y` does not hold class numbers below {MAX_CLASSES:,}"
            raise AuditError(where, cause, "Number the classes from 0, or choose a regression `task`.")
        if y.max() < 1:
            raise AuditError(where, "`y` has no class above 0", "Number two or more classes from 0.")
        return cls(int(y.max()) + 1), y.long(), y >= 0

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

    def confidence(self, logits: Tensor, labels: Tensor, trained: Tensor) -> Tensor:
        """Exact even where the label's probability rounds to 1."""
        rivals = logits.scatter(1, labels[:, None], -torch.inf).logsumexp(1)
        return logits.gather(1, labels[:, None])[:, 0] - rivals

    def score(self, logits: Tensor, labels: Tensor) -> float:
        return float((self.hard(logits) == labels).double().mean())

    def chance(self, labels: Tensor) -> float:
        return int(labels.bincount().max()) / len(labels)


@dataclass(frozen=True)
class Binary(Head):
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

    def confidence(self, logits: Tensor, labels: Tensor, trained: Tensor) -> Tensor:
        return logits[:, 0] * (2 * labels - 1)

    def score(self, logits: Tensor, labels: Tensor) -> float:
        return auc(logits[:, 0], labels > 0)

    def chance(self, labels: Tensor) -> float:
        return 0.5


@dataclass(frozen=True)
class Likeness(Binary):
    """How alike an encoder finds two nodes. It has no labels, so it is scored on telling edges from other
    pairs."""

    id = "likeness"

    def output_of(self, raw: Tensor) -> Output:
        return "logits"


@dataclass(frozen=True)
class SeveralLabels(Binary):
    """A yes or no for each of several labels."""

    id, metric, exclusive = "several labels", "mean ROC AUC", False

    @classmethod
    def of_labels(cls, y: Any, count: int, where: str) -> tuple[Head, Tensor, Tensor]:
        y = y.to_dense().float()
        if len(y) != count or y.shape[1] > MAX_CLASSES:
            cause = f"`y` has the shape {list(y.shape)} for {count} items"
            raise AuditError(where, cause, f"Give each one row, of at most {MAX_CLASSES:,} labels.")
        if ((y != 0) & (y != 1) & ~y.isnan()).any():
            cause = "`y` has several columns, and values other than 0, 1 and NaN"
            raise AuditError(where, cause, "Mark a missing label as NaN, or choose a regression `task`.")
        return cls(y.shape[1]), y, ~y.isnan().all(1)

    def output_of(self, raw: Tensor) -> Output:
        if raw.shape[1] != self.width:
            return "embeddings"
        # A softmax may have been trained on labels that are one-hot rows.
        return "log_probs" if raw.logsumexp(1).abs().max() < 1e-3 else _binary_output(raw)

    def logits(self, raw: Tensor, output: Output) -> Tensor:
        if raw.shape[-1] != self.width:
            raise ValueError(f"it gives {raw.shape[-1]} values an item, for {self.width} labels")
        return super().logits(raw[..., None], output)[..., 0]

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        known = targets.nan_to_num().expand_as(logits)
        return _known_mean(F.binary_cross_entropy_with_logits(logits, known, reduction="none"), targets)

    def hard(self, logits: Tensor) -> Tensor:
        return (logits > 0).long()

    def targets(self, labels: Tensor) -> Tensor:
        return labels.float()

    def confidence(self, logits: Tensor, labels: Tensor, trained: Tensor) -> Tensor:
        """That of the item's least likely label. A mean would hide one memorized label among many easy
        ones."""
        return (logits * (2 * labels - 1)).masked_fill(labels.isnan(), torch.inf).amin(1)

    def score(self, logits: Tensor, labels: Tensor) -> float:
        scores = [auc(own, y > 0) for own, y in _known_columns(logits, labels) if y.min() < y.max()]
        return sum(scores) / len(scores) if scores else 0.5


@dataclass(frozen=True)
class Similarity(Head):
    width: int = 1
    id, metric, numeric, has_probability = "similarity", "rank correlation", True, False

    def output_of(self, raw: Tensor) -> Output:
        return "logits" if raw.shape[1] == self.width else "embeddings"

    def logits(self, raw: Tensor, output: Output) -> Tensor:
        if raw.shape[-1] != self.width:
            raise ValueError(f"it gives {raw.shape[-1]} values an item, not {self.width}")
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

    def confidence(self, logits: Tensor, labels: Tensor, trained: Tensor) -> Tensor:
        """Minus the log of the error, in units of the training labels' spread."""
        spread = trained.std(correction=0).clamp(min=FLOOR)
        return -((logits[:, 0] - labels).abs() / spread + 1e-3).log()

    def score(self, logits: Tensor, labels: Tensor) -> float:
        return float(torch.stack([ranks(logits[:, 0]), ranks(labels)]).corrcoef()[0, 1].nan_to_num())

    def chance(self, labels: Tensor) -> float:
        return 0.0


@dataclass(frozen=True)
class Regression(Similarity):
    """One or several numbers an item. NaN marks a missing one. A model may answer on any scale."""

    id, metric, has_probability = "regression", "correlation", True

    @classmethod
    def of_labels(cls, y: Any, count: int, where: str) -> tuple[Head, Tensor, Tensor]:
        if (
            not isinstance(y, Tensor)
            or y.shape[:1] != (count,)
            or y.dim() > 2
            or not 0 < y[0].numel() <= MAX_CLASSES
        ):
            cause = f"`y` does not hold a number, or a row of numbers, for each of the {count} items"
            raise AuditError(where, cause, "Give each its own, or NaN.")
        y = y.reshape(count, -1).float()
        if y.isinf().any() or not any(own.min() < own.max() for _, own in _known_columns(y, y)):
            raise AuditError(where, "`y` is constant, or has an infinite value", "Give each item its value.")
        return cls(y.shape[1]), y.squeeze(1), ~y.isnan().all(1)

    def centred(self, logits: Tensor) -> Tensor:
        """Several targets each get one spread, since each may have a unit of its own."""
        logits = super().centred(logits)
        return logits if self.width == 1 else logits / logits.std(-2, keepdim=True).clamp(min=1e-12)

    def learnable(self, targets: Tensor, answers: Callable[[], Tensor] | None = None) -> Tensor:
        mean, spread = _moments(targets)
        targets = (targets - mean) / spread
        if answers is None:
            return targets
        mean, spread = _moments(answers())
        return targets * spread + mean

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return _known_mean((logits - targets.nan_to_num()).square(), targets)

    def hard(self, logits: Tensor) -> Tensor:
        return logits.round(decimals=1).squeeze(-1)

    def targets(self, labels: Tensor) -> Tensor:
        return super().targets(labels) if self.width == 1 else labels.float()

    def confidence(self, logits: Tensor, labels: Tensor, trained: Tensor) -> Tensor:
        """The log-odds of 1 / (1 + e²), where e is the item's largest error in units of half the training
        labels' spread. That is 1 for an exact answer, and one half at that distance."""
        y, (mean, spread) = self.targets(labels), _moments(self.targets(trained))
        (own_mean, own_spread), (y_mean, y_spread) = _moments(logits), _moments(y)
        scaled = (logits - own_mean) / own_spread * y_spread + y_mean
        # `train` may have standardised the labels, or changed their unit. The reading that fits best holds.
        errors = torch.stack([reading - y for reading in (logits, logits * spread + mean, scaled)]).abs()
        best = errors.nanmean(1).nan_to_num().argmin(0)
        error = errors[best, :, torch.arange(self.width)].T / (spread / 2)
        return -2 * (error.nan_to_num().amax(1) + 2e-3).log().masked_fill(logits.isnan().any(1), torch.nan)

    def score(self, logits: Tensor, labels: Tensor) -> float:
        """The mean over the targets. No change of scale or offset moves it."""
        columns = _known_columns(logits, self.targets(labels))
        scores = [torch.stack(pair).double().corrcoef()[0, 1] for pair in columns if len(pair[0]) > 1]
        return float(torch.stack(scores).nan_to_num().mean()) if scores else 0.0


HEADS: dict[str, Callable[[int], Head]] = {
    kind.id: kind for kind in (Classes, Binary, Likeness, SeveralLabels, Similarity, Regression)
}


def _known_mean(losses: Tensor, targets: Tensor) -> Tensor:
    known = (~targets.isnan()).to(losses.dtype)
    return (losses * known).sum(-1) / known.sum(-1).clamp(min=1)


def _known_columns(logits: Tensor, labels: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Each column's answers and labels, on the items that have that label."""
    for own, y in zip(logits.T, labels.T, strict=True):
        if (known := ~y.isnan()).any():
            yield own[known], y[known]


def _moments(values: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean and standard deviation, without its missing values."""
    mean = values.nanmean(0).nan_to_num()
    return mean, (values - mean).square().nanmean(0).sqrt().nan_to_num().clamp(min=FLOOR)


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
