"""Membership scores from a model's confidence in each candidate. Higher means more likely a member.

The confidences are [..., candidates], so that several models are attacked with one reading of the pool.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import gammaln, log_expit, logsumexp
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import OneHotEncoder

from gnnguard_audit.privacy.design import Cohort
from gnnguard_audit.privacy.references import Answers

LOSS = "loss threshold"
# The weight, in models, of the variance pooled over all candidates in each one's own.
PRIOR = 6
FOLDS = 5


def lira(confidence: np.ndarray, pool: Answers, view: str) -> np.ndarray:
    """The likelihood ratio of Carlini et al. (2022). A few models estimate one candidate's figures badly,
    so its variances, and the gap between its means, are shrunk towards those of the others."""
    inside, outside = (_Sample(pool.confidence[view], side) for side in (pool.inside, ~pool.inside))
    gap = inside.mean.astype(float) - outside.mean
    middle = outside.mean + gap / 2
    # The usual gap depends on how easy a candidate is. The weight on its own gap is James and Stein's.
    ease = 2 * rankdata(middle) / len(middle) - 1
    powers = np.stack([np.ones_like(ease), ease, ease * ease, ease * ease * ease])
    usual = np.linalg.lstsq(powers @ powers.T, powers @ gap, rcond=1e-12)[0] @ powers
    noise = sum(side.variance.mean() / side.count for side in (inside, outside))
    gap = usual + max(0, 1 - noise / (np.square(gap - usual).mean() + 1e-12)) * (gap - usual)
    return inside.log_density(confidence - middle - gap / 2) - outside.log_density(
        confidence - middle + gap / 2
    )


class _Sample:
    """The [models, candidates] confidences of one `side`, which holds equally many for each candidate."""

    def __init__(self, values: np.ndarray, side: np.ndarray) -> None:
        self.count, taken = int(side[:, 0].sum()), side.astype(values.dtype)
        self.mean = np.einsum("mc,mc->c", values, taken) / self.count
        apart = (values - self.mean) * taken
        self.variance = np.einsum("mc,mc->c", apart, apart).astype(float) / (self.count - 1)

    def log_density(self, apart: np.ndarray) -> np.ndarray:
        """Student's, for one more model whose confidence is this far from the mean."""
        count, freedom = self.count, self.count - 1 + PRIOR
        squares = ((count - 1) * self.variance + PRIOR * self.variance.mean()) * (
            1 + 1 / count
        ) + 1e-12 * freedom
        scale = gammaln((freedom + 1) / 2) - gammaln(freedom / 2) - np.log(np.pi * squares) / 2
        return scale - (freedom + 1) / 2 * np.log1p(np.square(apart) / squares)


def base(confidence: np.ndarray, pool: Answers, view: str) -> np.ndarray:
    """BASE (Lassila et al., 2025): log p under the target, less the log of its mean over the pool."""
    values = log_expit(pool.confidence[view].astype(float))
    return log_expit(confidence.astype(float)) - logsumexp(values, 0, b=1 / len(values))


ATTACKS: dict[str, Callable[[np.ndarray, Answers, str], np.ndarray]] = {
    LOSS: lambda confidence, pool, view: confidence,
    "LiRA": lira,
    "BASE": base,
}


def model_free(cohort: Cohort) -> np.ndarray:
    """What the split itself gives away: a regression on the candidates' traits, scored out of fold."""
    columns = [
        trait.numpy() if name == "class" else rankdata(trait.nan_to_num(-1).numpy()) * 4 // (len(trait) + 1)
        for name, trait in cohort.traits.items()
    ]
    table, folds = (
        OneHotEncoder().fit_transform(np.column_stack(columns)),
        StratifiedKFold(FOLDS, shuffle=True, random_state=0),
    )
    return cross_val_predict(
        LogisticRegression(), table, cohort.member.numpy(), cv=folds, method="decision_function"
    )
