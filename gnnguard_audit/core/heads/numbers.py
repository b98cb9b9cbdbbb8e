"""The heads whose answers are numbers: a similarity, or the targets of a regression."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.heads.base import FLOOR, MAX_CLASSES, Head, known_columns, known_mean, ranks
from gnnguard_audit.core.outputs import Output

CLEARLY_BETTER = 0.02  # in correlation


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
        if y.isinf().any() or not any(own.min() < own.max() for _, own in known_columns(y, y)):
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
        return known_mean((logits - targets.nan_to_num()).square(), targets)

    def hard(self, logits: Tensor) -> Tensor:
        return logits.round(decimals=1).squeeze(-1)

    def targets(self, labels: Tensor) -> Tensor:
        return super().targets(labels) if self.width == 1 else labels.float()

    def confidence(self, logits: Tensor, labels: Tensor, trained: Tensor) -> Tensor:
        """The log-odds of 1 / (1 + e²), where e is the item's largest error in units of half the training
        labels' spread. That is 1 for an exact answer, and one half at that distance."""
        columns = zip(logits.T, self.targets(labels).T, self.targets(trained).T, strict=True)
        errors = torch.stack([_errors(*column) for column in columns], 1)
        return -2 * (errors.nan_to_num().amax(1) + 2e-3).log().masked_fill(logits.isnan().any(1), torch.nan)

    def score(self, logits: Tensor, labels: Tensor) -> float:
        """The mean over the targets. No change of scale or offset moves it."""
        columns = known_columns(logits, self.targets(labels))
        scores = [torch.stack(pair).double().corrcoef()[0, 1] for pair in columns if len(pair[0]) > 1]
        return float(torch.stack(scores).nan_to_num().mean()) if scores else 0.0


def _errors(answers: Tensor, y: Tensor, trained: Tensor) -> Tensor:
    """Of one target, in units of half the training labels' spread, on the scale that the model answers on.

    `train` may have taken the labels' logarithm, standardised them or changed their unit.
    """
    known, lowest = ~y.isnan(), torch.cat([y, trained]).nan_to_num(torch.inf).min()
    if lowest >= 0 and known.sum() > 2:
        log = torch.log if lowest > 0 else torch.log1p
        plain, logged = torch.stack([answers, y, log(y)])[:, known].double().corrcoef()[0, 1:]
        if logged > plain + CLEARLY_BETTER:
            y, trained = log(y), log(trained)
    (mean, spread), (own_mean, own_spread), (y_mean, y_spread) = map(_moments, (trained, answers, y))
    readings = (
        answers,
        answers + (y - answers).nanmedian(),
        answers * spread + mean,
        (answers - own_mean) / own_spread * y_spread + y_mean,
    )
    errors = (torch.stack(readings) - y).abs()
    return errors[errors.nanmean(1).nan_to_num().argmin()] / (spread / 2)


def _moments(values: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean and standard deviation, without its missing values."""
    mean = values.nanmean(0).nan_to_num()
    return mean, (values - mean).square().nanmean(0).sqrt().nan_to_num().clamp(min=FLOOR)
