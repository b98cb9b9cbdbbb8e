"""Memorization and leakage class by class, since a rare class can be exposed while the whole is not."""

import numpy as np
from scipy import stats
from scipy.special import betaincinv

from gnnguard_audit.findings.common import Rate
from gnnguard_audit.findings.privacy import ClassFigure, Estimate
from gnnguard_audit.privacy import roc
from gnnguard_audit.privacy.design import Cohort

# The figure of a smaller group would say too much about each member of it.
SMALLEST_GROUP = 10
FEWEST_NON_MEMBERS = 5
# The chance that the lower bound of any class, under any attack, is too high.
LEVEL = 0.025

Classes = dict[str, np.ndarray]  # the places of each one's candidates


def classes_of(cohort: Cohort) -> Classes:
    """Those with too few members of their own count as one."""
    if "class" not in cohort.traits:
        return {}
    y, member = cohort.traits["class"].numpy().astype(int), cohort.member.numpy()
    large = np.bincount(y, member) >= SMALLEST_GROUP
    found = {f"class {number}": np.flatnonzero(y == number) for number in np.flatnonzero(large)}
    if member[rest := np.flatnonzero(~large[y])].sum() >= SMALLEST_GROUP:
        found["the smallest classes"] = rest
    return found


def attackable(classes: Classes, member: np.ndarray) -> Classes:
    return {name: places for name, places in classes.items() if (~member[places]).sum() >= FEWEST_NON_MEMBERS}


def memorized(flags: np.ndarray, member: np.ndarray, classes: Classes) -> tuple[ClassFigure, ...]:
    own = {name: flags[places][member[places]] for name, places in classes.items()}
    return tuple(_share(name, among, len(among), LEVEL / len(own)) for name, among in own.items())


def leaks(
    scores: np.ndarray, member: np.ndarray, classes: Classes, attacks: int
) -> tuple[tuple[ClassFigure, ...], tuple[ClassFigure, ...]]:
    """The AUC within each class, and the share of its members that is found at 1% false positives."""
    aucs, rates, overall = [], [], _threshold(scores[~member])
    for name, places in classes.items():
        own, inside, level = scores[places], member[places], LEVEL / (len(classes) * attacks)
        members, others = int(inside.sum()), int((~inside).sum())
        # DeLong's interval shrinks to nothing on a few items that happen to be in order. Wilson's does not.
        value, size = roc.auc(own, inside).value, 3 * members * others / (members + others + 1)
        auc = Estimate(value, _wilson(value, size, 0.025), 1 - _wilson(1 - value, size, 0.025))
        aucs.append(ClassFigure(name, members, min(members, others), auc, _wilson(value, size, level)))
        # An easy class can score high whether it was trained on or not. So the threshold must hold within
        # it too, and its share is bounded only if its members can be told from its own non-members.
        named = own > max(overall, _threshold(own[~inside]))
        luck = stats.hypergeom.sf(named[inside].sum() - 1, len(own), members, named.sum())
        rates.append(
            _share(name, named[inside], min(members, others), level * (auc.low > 0.5 or luck < LEVEL))
        )
    return tuple(aucs), tuple(rates)


def _threshold(non_members: np.ndarray) -> float:
    """At most 1% of these scores are higher."""
    return float(np.sort(non_members)[-1 - len(non_members) // 100])


def _share(name: str, flags: np.ndarray, size: int, level: float) -> ClassFigure:
    rate = Rate.of(int(flags.sum()), len(flags))
    least = float(betaincinv(rate.count, rate.total - rate.count + 1, level)) if rate.count else 0.0
    return ClassFigure(name, rate.total, size, Estimate(rate.rate, rate.low, rate.high), least)


def _wilson(value: float, size: float, level: float) -> float:
    """The lower bound on a share whose variance is that of `size` trials."""
    pull = float(stats.norm.isf(level)) ** 2 / size
    return max(
        0.0, (value + pull / 2 - max(0.0, pull * value * (1 - value) + pull**2 / 4) ** 0.5) / (1 + pull)
    )
