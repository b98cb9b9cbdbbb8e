"""Whether the target could be a run of the declared recipe on the declared data.

If it is not, it is no twin: any honest model of the true recipe would resemble it most.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from gnnguard_audit.models.boundary import Tensors
from gnnguard_audit.ownership.probes import MAIN, NORMS, TRAINED
from gnnguard_audit.tasks.spaces import Space

# The target may lie this many times as far from the twins' median as the farthest twin does.
ALLOWED = 1.8


@dataclass(frozen=True)
class Oddity:
    trait: str
    excess: float  # the target's distance from the twins' median, over the farthest twin's

    @property
    def outlier(self) -> bool:
        return not self.excess <= ALLOWED


def traits(members: Tensors, labels: Tensor, space: Space) -> dict[str, Tensor]:
    """[members] logarithms of what a recipe fixes and a seed hardly moves."""
    answers, trained = members[MAIN].double(), members[TRAINED].double()
    losses = space.loss(trained, space.targets(labels).double())
    deviation = (answers - answers.nanmean(0)).square().mean(2)
    roots = space.stabilised(trained)
    misfit = (roots - roots.nanmean(0)).square().mean(2)
    usual = misfit.nanmedian(0).values
    values = {
        "distance from the twins' mean answer": deviation.mean(1),
        "confidence": answers.square().mean((1, 2)),
        "loss on the declared training labels": losses.mean(1),
        "answer on a few of the declared training items": (misfit / (usual + usual.mean() + 1e-12))
        .topk(1 + misfit.shape[1] // 100)
        .values.mean(1),
        **{f"size of weight matrix {i + 1}": norm.double() for i, norm in enumerate(members[NORMS].T)},
    }
    return {name: (value + 1e-9).log() for name, value in values.items()}


def oddest(values: dict[str, Tensor]) -> Oddity:
    """The trait in which member 0 stands out most."""
    found = []
    for name, value in values.items():
        twins = value[1:][value[1:].isfinite()]
        if len(twins) > 1:
            middle = twins.median()
            # A few twins may lie close together by chance, so the farthest counts as some way out.
            least = (2.3 + 20 / len(twins)) * float(twins.std())
            # The last term is for a convex recipe, whose runs differ by rounding alone.
            reach = max(float((twins - middle).abs().max()), least, 1e-3)
            found.append(Oddity(name, float(torch.nan_to_num((value[0] - middle).abs(), torch.inf)) / reach))
    return max(found, key=lambda oddity: oddity.excess, default=Oddity("answers", torch.inf))
