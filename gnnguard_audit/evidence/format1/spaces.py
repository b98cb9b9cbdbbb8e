"""The three kinds of answer. Logits are [..., items, width]."""

import torch
import torch.nn.functional as F
from torch import Tensor

Tensors = dict[str, Tensor]
FLOOR, LABEL_LOGIT = 1e-7, 4.0


class Space:
    """A number, scored by rank correlation."""

    def __init__(self, width: int) -> None:
        self.width = width

    def output_of(self, raw: Tensor) -> str:
        return "logits" if raw.shape[1] == 1 else "embeddings"

    def logits(self, raw: Tensor, output: str) -> Tensor:
        """Raises ValueError if the answers cannot be of that kind."""
        if raw.shape[-1] != 1:
            raise ValueError
        return raw

    def soft(self, logits: Tensor) -> Tensor:
        return logits

    def stabilised(self, logits: Tensor) -> Tensor:
        return logits

    def centred(self, logits: Tensor) -> Tensor:
        return logits - logits.mean(-2, keepdim=True)

    def hard(self, logits: Tensor) -> Tensor:
        return logits[..., 0].round(decimals=1)

    def targets(self, labels: Tensor) -> Tensor:
        return labels.float()[..., None]

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return (logits - targets)[..., 0].square()

    def score(self, logits: Tensor, labels: Tensor) -> float:
        return float(torch.stack([_ranks(logits[:, 0]), _ranks(labels)]).corrcoef()[0, 1].nan_to_num())

    def chance(self, labels: Tensor) -> float:
        return 0.0

    def as_output(self, logits: Tensor, output: str) -> Tensor:
        """A reference model's logits as they would be read had it given that kind of output."""
        if output == "labels":
            return self.logits(self.targets(self.hard(logits)), output)
        return self.logits(self.soft(logits), output) if output == "probs" else logits


class _Classes(Space):
    def output_of(self, raw: Tensor) -> str:
        if raw.shape[1] == 1:
            return _YesOrNo(1).output_of(raw) if self.width == 2 else "labels"
        if raw.shape[1] != self.width:
            return "embeddings"
        if ((raw == 0) | (raw == 1)).all():
            return "labels"
        if raw.min() > -0.5 and abs(float(raw.sum(1).mean()) - 1) < 0.25 and raw.max() < 1.5:
            return "probs"
        return "log_probs" if raw.logsumexp(1).abs().max() < 1e-3 else "logits"

    def logits(self, raw: Tensor, output: str) -> Tensor:
        if raw.shape[-1] == 1 and self.width == 2:
            half = _YesOrNo(1).logits(raw, output) / 2
            return torch.cat([-half, half], -1)
        if raw.shape[-1] == 1 and output == "labels":
            if ((raw != raw.round()) | (raw < 0) | (raw >= self.width)).any():
                raise ValueError
            raw = self.targets(raw[..., 0].long())
        if raw.shape[-1] != self.width:
            raise ValueError
        if output == "labels":
            raw = raw * LABEL_LOGIT
        elif output == "probs":
            raw = raw.clamp(min=FLOOR).log()
        elif output == "log_probs":
            raw = raw.masked_fill(raw.isneginf(), torch.tensor(FLOOR).log())
        return raw - raw.mean(-1, keepdim=True)

    def soft(self, logits: Tensor) -> Tensor:
        return logits.mT.softmax(-2).mT

    def stabilised(self, logits: Tensor) -> Tensor:
        return self.soft(logits).sqrt()

    def centred(self, logits: Tensor) -> Tensor:
        return logits

    def hard(self, logits: Tensor) -> Tensor:
        return logits.argmax(-1)

    def targets(self, labels: Tensor) -> Tensor:
        return F.one_hot(labels, self.width).float()

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return -(logits.mT.log_softmax(-2) * targets.mT).sum(-2)

    def score(self, logits: Tensor, labels: Tensor) -> float:
        return float((self.hard(logits) == labels).double().mean())

    def chance(self, labels: Tensor) -> float:
        return int(labels.bincount().max()) / len(labels)


class _YesOrNo(Space):
    def output_of(self, raw: Tensor) -> str:
        if raw.shape[1] != 1:
            return _Classes(2).output_of(raw)
        if ((raw == 0) | (raw == 1)).all():
            return "labels"
        slack = 0.25 if raw.max() > 0.9 else 0
        return "probs" if raw.min() >= -slack and raw.max() <= 1 + slack else "logits"

    def logits(self, raw: Tensor, output: str) -> Tensor:
        if raw.shape[-1] != 1:
            return 2 * _Classes(2).logits(raw, output)[..., 1:]
        if output == "labels":
            return (raw - 0.5) * LABEL_LOGIT
        return raw if output == "logits" else (raw.exp() if output == "log_probs" else raw).logit(FLOOR)

    def soft(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def stabilised(self, logits: Tensor) -> Tensor:
        return self.soft(logits).sqrt().asin()

    def centred(self, logits: Tensor) -> Tensor:
        return logits

    def hard(self, logits: Tensor) -> Tensor:
        return (logits[..., 0] > 0).long()

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, targets.expand_as(logits), reduction="none")[..., 0]

    def score(self, logits: Tensor, labels: Tensor) -> float:
        """ROC AUC."""
        positive = labels > 0
        count, rest = int(positive.sum()), int((~positive).sum())
        if not count or not rest:
            return 0.5
        return (float(_ranks(logits[:, 0])[positive].mean()) - (count + 1) / 2) / rest

    def chance(self, labels: Tensor) -> float:
        return 0.5


def _ranks(values: Tensor) -> Tensor:
    _, inverse, counts = values.unique(return_inverse=True, return_counts=True)
    return (counts.cumsum(0) - (counts.double() - 1) / 2)[inverse]


# By the names that bundles hold.
SPACES = {"Classes": _Classes, "Binary": _YesOrNo, "Similarity": Space}
