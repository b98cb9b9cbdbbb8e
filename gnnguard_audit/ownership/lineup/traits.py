"""The traits in which the line-up holds the target against its twins.

A target that is no run of the declared recipe is no twin: any honest model of the true recipe would resemble
it most. Every member is measured against the others in the same way, so using the result in the scores keeps
their symmetry. A target that passes may still come from a slightly different recipe, and the allowance is for
that.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from gnnguard_audit.core.heads import Head
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.ownership.lineup.members import NORMS
from gnnguard_audit.recipes import fit_check
from gnnguard_audit.recipes.fit_check import ALLOWED, usual_farthest
from gnnguard_audit.tasks.probes import MAIN, TRAINED

# Short of an outlier, a member's score is lowered by this much for each unit past the start: a recipe that is
# wrong by too little to be refused must not accuse either.
DISCOUNT, DISCOUNT_START = 3.0, 0.7
TOGETHER, NOVEL = "answers and weights taken together", "answers that no other model explains"
# Its novelty and its farthest other trait may add up to this.
ALLOWED_SUM = 2.4
# In standard deviations of the twins' scores: for a slip that leaves no sign, and for each unit of novelty.
ALLOWANCE, NOVELTY_ALLOWANCE = 1.0, 3.0


@dataclass(frozen=True)
class Deviation:
    trait: str
    excess: float  # the target's distance from the twins' median, over the farthest twin's
    outlier: bool


class MemberTraits:
    """What a recipe fixes and a seed hardly moves, and how far each member stands out in it."""

    def __init__(self, members: Tensors, labels: Tensor, head: Head, novelty: Tensor) -> None:
        answers, trained, norms = (members[name].double() for name in (MAIN, TRAINED, NORMS))
        finite = torch.cat([part.flatten(1) for part in (answers, trained, norms)], 1).isfinite().all(1)
        answers, trained, norms = answers[finite], trained[finite], norms[finite]
        roots = head.stabilised(trained)
        misfit = (roots - roots.mean(0)).square().sum(2)
        usual = (misfit.sum(0) - misfit) / max(1, len(misfit) - 1)
        surprise = misfit / (usual + 0.05 * usual.mean(1, keepdim=True) + 1e-12)
        named = {
            "distance from the twins' mean answer": (answers - answers.mean(0)).square().mean((1, 2)),
            "confidence": answers.square().mean((1, 2)),
            "loss on the declared training labels": head.loss(trained, head.targets(labels).double()).mean(1),
            "answers on a few of the declared training items": surprise.topk(min(3, len(labels))).values.mean(
                1
            ),
        }
        values = (torch.cat([torch.stack(list(named.values()), 1), norms], 1) + 1e-9).log()
        # One weight's size says little, since layers trade their scales; but they trade them in step.
        together = _distance(values)
        excess = fit_check.excess(torch.cat([values[:, : len(named)], together[:, None]], 1))
        excess[:, -1] *= together > together.median()
        self.names = [*named, TOGETHER]
        self.excess = excess.new_full((len(finite), len(self.names)), torch.inf)
        self.excess[finite] = excess.nan_to_num(0)
        self.novelty = _above(novelty)

    def deviation(self) -> Deviation:
        """The trait in which member 0 stands out most."""
        excess, trait = float(self.excess[0].max()), int(self.excess[0].argmax())
        outlier = not (max(excess, self.novelty) <= ALLOWED and excess + self.novelty <= ALLOWED_SUM)
        if self.novelty > excess:
            return Deviation(NOVEL, self.novelty, outlier)
        return Deviation(self.names[trait], excess, outlier)

    def allowance(self) -> float:
        """How much of member 0's score a slip could account for. A slip adds as much to the target's novelty
        as to its likeness to a stranger who made the same slip."""
        return ALLOWANCE + NOVELTY_ALLOWANCE * self.novelty

    def discounts(self) -> Tensor:
        """[members]. Rounded, so that identical members still tie."""
        return DISCOUNT * (self.excess.amax(1).clamp(DISCOUNT_START, ALLOWED) - DISCOUNT_START).round(
            decimals=4
        )


def _distance(values: Tensor) -> Tensor:
    """Each row's Mahalanobis distance from the other rows."""
    rows, columns = values.shape
    # The floors here and below are for a convex recipe, whose runs differ by rounding alone.
    scaled = (values - values.mean(0)) / values.std(0).nan_to_num().clamp(min=1e-3)
    scatter = scaled.T @ scaled + (0.01 * rows + columns**2 / rows) * torch.eye(columns)
    leverage = (torch.linalg.solve(scatter, scaled.T).T * scaled).sum(1)
    return (leverage / (1 - leverage).clamp(min=1e-6)).clamp(min=0).sqrt()


def _above(values: Tensor) -> float:
    """How far member 0 lies above the others' median, over the distance at which the farthest is expected."""
    others = values[1:][values[1:].isfinite()]
    if len(others) < 3:
        return 0.0
    return max(
        0.0, float(((values[0] - others.median()) / usual_farthest(others.std(), len(values))).nan_to_num())
    )
