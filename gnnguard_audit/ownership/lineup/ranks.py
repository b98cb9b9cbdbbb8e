"""The line-up test: where the target stands among its twins. The target is member 0."""

import math
from fractions import Fraction
from statistics import NormalDist

import torch
from scipy.special import bdtrc
from torch import Tensor

FIRST_STAGE, GROWTH = 100, 4
# So few twins give rough scores, so the early stage ends a line-up only if the target ranks below this.
EARLY_STAGE, EARLY_RANK = 20, 2
HUB = 0.03  # the chance that an ordinary member is taken for a hub
LEAST_SPREAD = 1e-3  # of standardised scores. Beside an exact copy the twins' differ by rounding alone
HEAVY_TAIL = 1.5  # the best of the twins' scores grows faster than the best of normal ones


def rank(scores: Tensor) -> Tensor:
    """[...] ranks of the target among [..., members] scores. Ties and NaN count against it."""
    return 1 + (~(scores[..., 1:] < scores[..., :1])).sum(-1)


def lowered(scores: Tensor, deviations: float) -> Tensor:
    """With the target's score lowered by so many standard deviations of the twins' scores."""
    if not deviations:
        return scores
    twins = scores[..., 1:]
    return torch.cat([scores[..., :1] - deviations * twins.std(-1, keepdim=True), twins], -1)


def rise_of_best(members: int, more: int) -> float:
    """How many standard deviations higher the best twin's score is expected to be in a larger line-up."""
    first, second = (NormalDist().inv_cdf(1 - 1 / count) for count in (members, more))
    return HEAVY_TAIL * (second - first)


def p_value(target_rank: int, members: int, selected_from: int = 1) -> float:
    """If the suspect owes nothing to the target's random draw, the target is one more twin, and its rank is
    uniform. A target that is the best of several runs had that many chances."""
    return min(1.0, selected_from * target_rank / members)


def stages(alpha: float, selected_from: int = 1, early: bool = False) -> list[int]:
    """The sizes of the line-up, up to the smallest at which p is below alpha.

    A later stage is trained only if the target's p-value could still reach alpha. Stopping early can only
    withhold an accusation, so the guarantee of the last stage holds.
    """
    last = math.ceil(selected_from / Fraction(str(alpha)))
    twins = [min(FIRST_STAGE, last)]
    while twins[-1] < last:
        twins.append(min(GROWTH * twins[-1], last))
    return [count + 1 for count in [EARLY_STAGE] * (early and last >= 2 * EARLY_STAGE) + twins]


def within(sizes: list[int], most_twins: int | None) -> list[int]:
    """The stages that a budget allows. The last may be cut short."""
    return sizes if most_twins is None else list(dict.fromkeys(min(size, most_twins + 1) for size in sizes))


def left_by_line_up(alpha: float, selected_from: int = 1) -> float:
    """The share of alpha that first place does not use."""
    return alpha - p_value(1, stages(alpha, selected_from)[-1], selected_from)


def hub_score(honest: Tensor, alpha: float) -> float | None:
    """From [models, members] scores of honest models. If too many rank the target first, the score with it
    that a share alpha of them reach."""
    count, members = honest.shape
    if bdtrc(int((rank(honest) == 1).sum()) - 1, count, 1 / members) > HUB:
        return None
    return float(honest[:, 0].topk(max(1, int(alpha * (count + 1)))).values[-1])


def against_twins(scores: Tensor) -> Tensor:
    """[members] scores, in the twins' standard deviations from their mean."""
    return (scores - scores[1:].mean()) / scores[1:].std().clamp(min=LEAST_SPREAD)


def standardised(scores: Tensor) -> Tensor:
    """[suspects, members] scores, in standard deviations over the members."""
    return (scores - scores.mean(1, keepdim=True)) / scores.std(1, keepdim=True).clamp(min=1e-12)
