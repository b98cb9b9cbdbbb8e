"""Whether the target could be a run of its recipe: in each trait, how far it lies from its twins.

Each audit chooses the traits that its own conclusions rest on.
"""

import torch
from torch import Tensor

# The target may lie this many times as far from the twins' median as the farthest twin does.
ALLOWED = 1.5


def excess(values: Tensor, tolerance: float = 0.0) -> Tensor:
    """[members, traits] distances from the others' median, over the farthest of the others'. Every member is
    measured in the same way. A distance within the `tolerance` is always allowed."""
    count = len(values)
    if count < 4:
        return torch.zeros_like(values)
    others = values.expand(count, -1, -1)[~torch.eye(count, dtype=torch.bool)].view(count, count - 1, -1)
    middle = others.median(1).values
    farthest = torch.maximum((others - middle[:, None]).abs().amax(1), usual_farthest(others.std(1), count))
    return (values - middle).abs() / farthest.clamp(min=tolerance / ALLOWED)


def usual_farthest(spread: Tensor, count: int) -> Tensor:
    """A few twins may lie close together by chance, so the fewer they are, the further out this is."""
    return ((2.3 + 20 / count) * spread).clamp(min=1e-3)
