"""How well scores tell two groups apart. The positive group is the one that should score higher."""

import numpy as np
from scipy import stats
from scipy.optimize import brentq
from scipy.special import betainc
from sklearn.metrics import roc_curve

from gnnguard_audit.findings.privacy import Attack, Estimate

# With fewer negatives expected above a threshold than this, nothing bounds its false-positive rate.
FEWEST_FALSE = 3
CURVE_POINTS = 40


def measure(name: str, query: str, scores: np.ndarray, member: np.ndarray) -> Attack:
    grid = np.geomspace(1 / (~member).sum(), 1, CURVE_POINTS)
    curve = np.interp(grid + 1e-12, *roc_curve(member, scores)[:2])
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
    ranks = stats.rankdata(scores)
    beaten = [(ranks[side] - stats.rankdata(scores[side])) / (~side).sum() for side in (positive, ~positive)]
    value = float(beaten[0].mean())
    margin = 1.96 * float(np.sqrt(sum(side.var(ddof=1) / len(side) for side in beaten)))
    return Estimate(value, max(0.0, value - margin), min(1.0, value + margin))


def caught(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """[negatives + 1]: the positives found before the first false positive, before the second, and so on.

    Ties are broken at random, as an attacker must who wants a given false-positive rate.
    """
    order = np.lexsort((np.random.default_rng(0).random(len(scores)), -scores))
    return np.append(positive[order].cumsum()[~positive[order]], positive.sum())


def true_positive_rate(scores: np.ndarray, positive: np.ndarray, fpr: float) -> Estimate | None:
    """The interval allows for the threshold being an estimate too, which matters more than the rest.

    The number k of negatives above the true threshold is binomial, and that threshold lies between the
    k-th of them and the next. Each end is a Clopper-Pearson bound, mixed over k.
    """
    positives, negatives = int(positive.sum()), int((~positive).sum())
    if negatives * fpr < FEWEST_FALSE:
        return None
    found = caught(scores, positive)
    k = np.arange(int(stats.binom.isf(1e-9, negatives, fpr)) + 1)
    weights = stats.binom.pmf(k, negatives, fpr)

    def upper(counts: np.ndarray) -> float:
        def excess(rate: float) -> float:
            below = np.where(
                counts < positives, betainc(counts + 1, np.maximum(positives - counts, 1), rate), 0
            )
            return float((weights * below).sum()) - 0.975

        return float(brentq(excess, 0, 1)) if excess(1) > 0 else 1.0

    missed = positives - np.append(0, found)[k]
    return Estimate(float(found[int(negatives * fpr + 1e-9)] / positives), 1 - upper(missed), upper(found[k]))
