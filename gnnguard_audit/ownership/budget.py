"""Spending a limited number of queries where they tell most."""

import torch
from torch import Tensor

from gnnguard_audit.ownership.record import FINGERPRINT
from gnnguard_audit.tasks.probes import GRID, LINEAR, RANKED, TASK
from gnnguard_audit.tasks.ranking import CANDIDATES

HEALTH, HEALTH_PROBES, HEALTH_ITEMS = "health", 4, 500


def allocate(sizes: dict[str, int], budget: int | None, spread: dict[str, Tensor]) -> dict[str, Tensor]:
    """Which items of each probe to ask. HEALTH is how many of the first probe's are asked again, four ways.

    `spread` is how much spare twins disagree on each item of the line-up's probes, relative to the other
    reference models. They stand in no line-up, so the choice favours no member. It is empty where there is no
    line-up.
    """
    if RANKED in sizes:  # it is asked in place of all the others, and a list counts as one answer
        others = allocate({name: size for name, size in sizes.items() if name != RANKED}, budget, spread)
        return others | {
            RANKED: torch.arange(sizes[RANKED])[: budget and CANDIDATES * max(1, budget * 3 // 4)]
        }
    first = next(iter(sizes))
    health = min(HEALTH_ITEMS, sizes[first])
    if budget is None or sum(sizes.values()) + HEALTH_PROBES * health <= budget:
        return {name: torch.arange(size) for name, size in {**sizes, HEALTH: health}.items()}
    # The fingerprint is made to fit its share. It and the folded probes are of no use in part.
    counts = {FINGERPRINT: sizes.get(FINGERPRINT, 0), LINEAR: sizes.get(LINEAR, 0)}
    counts = {name: size for name, size in counts.items() if size <= fingerprint_share(budget, bool(spread))}
    counts[first] = min(sizes[first], budget // 10 if spread else budget // 3)
    counts[HEALTH] = min(health, counts[first], budget // 50 if budget >= 100 else 0)
    left = budget - sum(counts.values()) - (HEALTH_PROBES - 1) * counts[HEALTH]
    sent = {name: torch.arange(count) for name, count in counts.items() if count}
    for name in (name for name in spread if name not in (LINEAR, GRID, TASK, RANKED)):
        taken = counts.get(name, 0)
        ranked = spread[name][taken:].nan_to_num().argsort(descending=True, stable=True)[:left] + taken
        if taken or len(ranked):
            sent[name], left = torch.cat([torch.arange(taken), ranked.sort().values]), left - len(ranked)
    return sent


def fingerprint_share(budget: int, lineup: bool) -> int:
    return budget // 4 if lineup else budget // 2
