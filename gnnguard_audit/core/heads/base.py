"""What every head offers. Its methods work on *logits*, [..., items, width]: the one form that every kind of
output is turned into."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from gnnguard_audit.core.outputs import Output

# Below this a float32 probability is rounding, not information.
FLOOR = 1e-7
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
    def of_labels(cls, y: Any, count: int, where: str) -> tuple[Head, Tensor, Tensor]:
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


def known_mean(losses: Tensor, targets: Tensor) -> Tensor:
    known = (~targets.isnan()).to(losses.dtype)
    return (losses * known).sum(-1) / known.sum(-1).clamp(min=1)


def known_columns(logits: Tensor, labels: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Each column's answers and labels, on the items that have that label."""
    for own, y in zip(logits.T, labels.T, strict=True):
        if (known := ~y.isnan()).any():
            yield own[known], y[known]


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
