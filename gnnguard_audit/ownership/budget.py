"""Spending a limited number of queries where they tell most."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gnnguard_audit.core.heads import Head
from gnnguard_audit.ownership.lineup.students import Lessons, label_chances
from gnnguard_audit.ownership.record import FINGERPRINT
from gnnguard_audit.tasks.probes import GRID, LINEAR, RANKED, TASK
from gnnguard_audit.tasks.ranking import CANDIDATES

HEALTH, HEALTH_PROBES, HEALTH_ITEMS = "health", 4, 500
# Beside a line-up, a smaller budget than this has no room for the fingerprint.
LEAST_FOR_FINGERPRINT = 400
# Past so many items, each is chosen for itself and not for what it adds to the others.
CHOSEN_IN_TURN = 256

Choose = Callable[[str, int, int], Tensor]  # of a probe's items from some place on, the best so many


def allocate(sizes: dict[str, int], budget: int | None, choose: Choose | None) -> dict[str, Tensor]:
    """Which items of each probe to ask. HEALTH is how many of the first probe's are asked again, four ways.

    `choose` is None where there is no line-up.
    """
    if RANKED in sizes:  # it is asked in place of all the others, and a list counts as one answer
        others = allocate({name: size for name, size in sizes.items() if name != RANKED}, budget, choose)
        return others | {
            RANKED: torch.arange(sizes[RANKED])[: budget and CANDIDATES * max(1, budget * 3 // 4)]
        }
    first = next(iter(sizes))
    health = min(HEALTH_ITEMS, sizes[first])
    if budget is None or sum(sizes.values()) + HEALTH_PROBES * health <= budget:
        return {name: torch.arange(size) for name, size in {**sizes, HEALTH: health}.items()}
    # The fingerprint is made to fit its share. It and the folded probes are of no use in part.
    counts = {FINGERPRINT: sizes.get(FINGERPRINT, 0), LINEAR: sizes.get(LINEAR, 0)}
    counts = {name: size for name, size in counts.items() if size <= fingerprint_share(budget, bool(choose))}
    counts[first] = min(sizes[first], budget // 10 if choose else budget // 3)
    counts[HEALTH] = min(health, counts[first], budget // 50 if budget >= 100 else 0)
    left = budget - sum(counts.values()) - (HEALTH_PROBES - 1) * counts[HEALTH]
    sent = {name: torch.arange(count) for name, count in counts.items() if count}
    for name in (name for name in sizes if name not in (LINEAR, GRID, TASK, FINGERPRINT)):
        taken = counts.get(name, 0)
        if choose and (count := min(left, sizes[name] - taken)):
            chosen = choose(name, taken, count).sort().values
            sent[name], left = torch.cat([torch.arange(taken), chosen]), left - count
    return sent


def fingerprint_share(budget: int, lineup: bool) -> int:
    return (budget >= LEAST_FOR_FINGERPRINT) * (budget // 4) if lineup else budget // 2


def most_telling(runs: Tensor, lessons: Lessons, head: Head, count: int) -> Tensor:
    """The items on which the labels of these runs' students split most, each in a way that the others leave
    open. The runs are put in an order that follows from their answers, so that none is favoured."""
    runs = runs[runs.flatten(1).isfinite().all(1)].unique(dim=0)
    if len(runs) < 2:
        return torch.arange(count)
    means, variances = label_chances(runs, lessons, head)(runs)
    column = means.var(0).argmax(1)[None, :, None].expand(len(runs), -1, 1)
    labels, noise = means.gather(2, column)[..., 0], variances.gather(2, column)[..., 0].mean(0)
    signals = 4 * ((labels - labels.mean(0)) / (len(runs) * (noise + 0.2 * noise.max()) + 1e-12).sqrt()).T
    chosen: list[int] = []
    left = signals
    for _ in range(min(count, CHOSEN_IN_TURN)):
        chosen.append(int(_without(left.square().sum(1), chosen).argmax()))
        # What is still unknown of a suspect, once that item's noisy answer has been seen.
        best = left[chosen[-1]]
        size = (best @ best).clamp(min=1e-12)
        left = left - torch.outer(left @ best, best) * ((1 - (1 + size).rsqrt()) / size)
    rest = _without(signals.square().sum(1), chosen).argsort(descending=True, stable=True)
    return torch.cat([torch.tensor(chosen), rest[: count - len(chosen)]])


def _without(values: Tensor, places: Sequence[int]) -> Tensor:
    return values.index_fill(0, torch.tensor(places, dtype=torch.long), -1)
