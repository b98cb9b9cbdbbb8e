"""Comparing a suspect's weights with the target's. Alone it never accuses: a shared start leaves a likeness
too."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.core.model import Tensors

# Fewer weights than this can be alike by chance.
LEAST_WEIGHTS = 100
# Twins more alike than this, as those of a convex recipe are, leave nothing to tell apart.
MOST_USUAL = 0.98


def same_weights(suspect: Tensors, target: Tensors) -> bool:
    """Whether every weight matrix of the target is among the suspect's."""
    matches = list(_matches(suspect, target))
    return bool(matches) and all(any(torch.equal(own, other) for other in others) for own, others in matches)


def like_weights(suspect: Tensors, target: Tensors, twin: Tensors | None) -> bool:
    """Whether the suspect's weights are at least halfway from another run's likeness to a copy's."""
    usual = max(0.0, _likeness(twin, target)) if twin else 0.0
    return usual < MOST_USUAL and _likeness(suspect, target) > (1 + usual) / 2


def _likeness(model: Tensors, target: Tensors) -> float:
    """The cosine of each of the target's matrices with its best match, averaged over their weights."""
    total, count = 0.0, 0
    for own, others in _matches(model, target):
        cosines = (F.cosine_similarity(own.flatten(), other.flatten(), 0).nan_to_num() for other in others)
        total, count = total + own.numel() * max(map(float, cosines), default=0.0), count + own.numel()
    return total / count if count >= LEAST_WEIGHTS else 0.0


def _matches(model: Tensors, target: Tensors) -> Iterator[tuple[Tensor, list[Tensor]]]:
    """Each matrix of the target, with the model's of that shape, under any name and transposed or not."""
    theirs = [tensor.squeeze().float() for tensor in model.values() if tensor.dim() >= 2]
    theirs += [matrix.T for matrix in theirs if matrix.dim() == 2]
    for own in (tensor.squeeze().float() for tensor in target.values() if tensor.dim() == 2):
        yield own, [other for other in theirs if other.shape == own.shape]
