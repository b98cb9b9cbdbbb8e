"""The heads whose answers are probabilities: of classes, of a link, or of several labels."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.heads.base import FLOOR, MAX_CLASSES, Head, auc, known_columns, known_mean
from gnnguard_audit.core.outputs import Output

LABEL_LOGIT = 4.0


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
        return known_mean(F.binary_cross_entropy_with_logits(logits, known, reduction="none"), targets)

    def hard(self, logits: Tensor) -> Tensor:
        return (logits > 0).long()

    def targets(self, labels: Tensor) -> Tensor:
        return labels.float()

    def confidence(self, logits: Tensor, labels: Tensor, trained: Tensor) -> Tensor:
        """That of the item's least likely label. A mean would hide one memorized label among many easy
        ones."""
        return (logits * (2 * labels - 1)).masked_fill(labels.isnan(), torch.inf).amin(1)

    def score(self, logits: Tensor, labels: Tensor) -> float:
        scores = [auc(own, y > 0) for own, y in known_columns(logits, labels) if y.min() < y.max()]
        return sum(scores) / len(scores) if scores else 0.5


def _binary_output(raw: Tensor) -> Output:
    if ((raw == 0) | (raw == 1)).all():
        return "labels"
    # Noise takes probabilities a little past their range. Logits go far past it or, early in training,
    # stay near zero.
    slack = 0.25 if raw.max() > 0.9 else 0
    return "probs" if raw.min() >= -slack and raw.max() <= 1 + slack else "logits"
