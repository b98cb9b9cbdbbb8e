"""How well scores tell two groups apart. The positive group is the one that should score higher."""

from functools import cache, lru_cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import bdtrc, betainc, stdtrit

from gnnguard_audit.findings.privacy import Attack, Estimate

# With fewer negatives expected above a threshold than this, nothing bounds its false-positive rate.
FEWEST_FALSE = 3
CURVE_POINTS = 40


def measure(name: str, query: str, scores: np.ndarray, member: np.ndarray) -> Attack:
    grid = np.geomspace(1 / (~member).sum(), 1, CURVE_POINTS)
    false, true = (np.append(0, side[::-1].cumsum()) / side.sum() for side in _counts(scores, member))
    curve = np.interp(grid + 1e-12, false, true)
    return Attack(
        name=name,
        query=query,
        auc=auc(scores, member),
        tpr_at_1pct_fpr=true_positive_rate(scores, member, 0.01),
        tpr_at_01pct_fpr=true_positive_rate(scores, member, 0.001),
        roc=tuple(zip(grid.round(6).tolist(), curve.round(6).tolist(), strict=True)),
    )


def auc(scores: np.ndarray, positive: np.ndarray) -> Estimate:
    """With DeLong's interval. A tie counts as a half."""
    sides = _counts(scores, positive)
    means, variance = [], 0.0
    for own, other in (sides[::-1], sides):
        beaten, count = (other.cumsum() - other / 2) / other.sum(), own.sum()
        means.append(own @ beaten / count)
        variance += own @ np.square(beaten - means[-1]) / (count - 1) / count
    value, margin = float(means[0]), 1.96 * float(np.sqrt(variance))
    return Estimate(value, max(0.0, value - margin), min(1.0, value + margin))


def widened(figure: Estimate, runs: np.ndarray, independent: int) -> Estimate:
    """Allows for the spread of the same figure over other `runs` of the recipe, of which so many are
    `independent`. That spread holds all dependence between the candidates, which one run cannot show.

    Each side gains the variance that it lacks, at Student's quantile because the runs are few.
    """
    variance, quantile = float(runs.var(ddof=1)), float(stdtrit(independent - 1, 0.975))
    below, above = (
        (side**2 + quantile**2 * max(0.0, variance - (side / 1.96) ** 2)) ** 0.5
        for side in (figure.value - figure.low, figure.high - figure.value)
    )
    return Estimate(figure.value, max(0.0, figure.value - below), min(1.0, figure.value + above))


def _counts(scores: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The negatives and the positives at each distinct score, from the lowest."""
    levels = np.unique(scores, return_inverse=True)[1]
    return np.bincount(levels, ~positive), np.bincount(levels, positive)


def caught(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """[negatives + 1]: the positives found before the first false positive, before the second, and so on.

    Ties are broken at random, as an attacker must who wants a given false-positive rate.
    """
    ahead, behind = (np.sort(-scores.compress(side)) for side in (positive, ~positive))
    found = np.searchsorted(ahead, behind)
    if len(ahead) and (shared := ahead.take(found, mode="clip") == behind).any():
        tied = np.flatnonzero(np.isin(-scores, behind[shared]))
        tied = tied[np.lexsort((_lots(len(scores))[tied], -scores[tied]))]
        before, negative = np.append(0, positive[tied].cumsum()), ~positive[tied]
        # To those with a higher score, each tied negative adds the positives of its own that go before it.
        found[shared] += (before[:-1] - before[np.searchsorted(-scores[tied], -scores[tied])])[negative]
    return np.append(found, len(ahead))


@lru_cache(maxsize=1)
def _lots(count: int) -> np.ndarray:
    return np.random.default_rng(0).random(count)


def true_positive_rate(scores: np.ndarray, positive: np.ndarray, fpr: float) -> Estimate | None:
    """The interval allows for the threshold being an estimate too, which matters more than the rest.

    The number k of negatives above the true threshold is binomial, and that threshold lies between the
    k-th of them and the next. Each end is a Clopper-Pearson bound, mixed over k.
    """
    positives, negatives = int(positive.sum()), int((~positive).sum())
    if negatives * fpr < FEWEST_FALSE:
        return None
    found = caught(scores, positive)
    weights = _binomial(negatives, fpr)
    k = np.arange(len(weights))

    def upper(counts: np.ndarray) -> float:
        possible = counts < positives
        shares, first, second = weights[possible], counts[possible] + 1, positives - counts[possible]

        def excess(rate: float) -> float:
            return float(shares @ betainc(first, second, rate)) - 0.975

        return float(brentq(excess, 0, 1, xtol=1e-9)) if excess(1) > 0 else 1.0

    missed = positives - np.append(0, found)[k]
    return Estimate(float(found[int(negatives * fpr + 1e-9)] / positives), 1 - upper(missed), upper(found[k]))


@cache
def _binomial(trials: int, chance: float) -> np.ndarray:
    """The probabilities of 0, 1 and so on, until the rest is negligible."""
    tail = bdtrc(np.arange(min(trials, int(2 * trials * chance) + 50) + 1), trials, chance)
    return -np.diff(tail[: np.argmax(tail <= 1e-9) + 1], prepend=1)
