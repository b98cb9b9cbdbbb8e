"""Spending a limited number of queries where they tell most."""

import torch
from torch import Tensor

from gnnguard_audit.ownership.probes import LINEAR, TASK
from gnnguard_audit.ownership.record import FINGERPRINT

HEALTH, HEALTH_PROBES, HEALTH_ITEMS = "health", 4, 500


def allocate(sizes: dict[str, int], budget: int | None, spread: dict[str, Tensor]) -> dict[str, Tensor]:
    """Which items of each probe to ask. HEALTH is how many of the first probe's are asked again, four ways.

    `spread` is how much spare twins disagree on each item of the line-up's probes. They stand in no
    line-up, so the choice favours no member. It is empty where there is no line-up.
    """
    first = next(iter(sizes))
    health = min(HEALTH_ITEMS, sizes[first])
    if budget is None or sum(sizes.values()) + HEALTH_PROBES * health <= budget:
        return {name: torch.arange(size) for name, size in {**sizes, HEALTH: health}.items()}
    left, sent = budget, {}

    def spend(name: str, count: int, price: int = 1) -> None:
        nonlocal left
        if count:
            sent[name], left = torch.arange(count), left - count * price

    # These two are of no use in part.
    for name, share in ((FINGERPRINT, 0.25 if spread else 0.8), (LINEAR, 0.4)):
        spend(name, sizes[name] if sizes.get(name, budget + 1) <= share * budget else 0)
    spend(first, min(sizes[first], budget // 10 if spread else left // 2))
    spend(HEALTH, min(health, len(sent.get(first, ())), left // 40) if left >= 80 else 0, HEALTH_PROBES)
    open_items = {name: value.clone() for name, value in spread.items() if name not in (LINEAR, TASK)}
    if first in open_items:
        open_items[first][: len(sent.get(first, ()))] = torch.inf
        left += len(sent.pop(first, ()))
    if open_items:
        values = torch.cat(list(open_items.values())).nan_to_num(0, torch.inf)
        chosen = torch.zeros(len(values), dtype=torch.bool)
        chosen[values.argsort(descending=True, stable=True)[:left]] = True
        for name, mask in zip(open_items, chosen.split([len(v) for v in open_items.values()]), strict=True):
            if mask.any():
                sent[name] = mask.nonzero()[:, 0]
    return sent
