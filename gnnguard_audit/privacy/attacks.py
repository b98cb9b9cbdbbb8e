"""Membership scores from a model's confidence in each candidate. Higher means more likely a member."""

from collections.abc import Callable

import numpy as np
from scipy import stats
from scipy.special import log_expit, logsumexp
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import OneHotEncoder

from gnnguard_audit.privacy.design import Cohort
from gnnguard_audit.privacy.memorization import sides
from gnnguard_audit.privacy.references import Answers

LOSS = "loss threshold"
# The weight, in models, of the variance pooled over all candidates in each one's own.
PRIOR = 6
FOLDS = 5


def lira(confidence: np.ndarray, pool: Answers, view: str) -> np.ndarray:
    """The likelihood ratio of Carlini et al. (2022). A few models estimate one candidate's figures badly,
    so its variances, and the gap between its means, are shrunk towards those of the others."""
    inside, outside = sides(pool, pool.confidence[view].astype(float))
    middle, gap = (inside.mean(0) + outside.mean(0)) / 2, inside.mean(0) - outside.mean(0)
    # The usual gap depends on how easy a candidate is. The weight on its own gap is James and Stein's.
    ease = np.vander(stats.rankdata(middle) / len(middle), 4)
    usual = ease @ np.linalg.lstsq(ease, gap)[0]
    noise = sum(side.var(0, ddof=1).mean() / len(side) for side in (inside, outside))
    gap = usual + max(0, 1 - noise / (np.square(gap - usual).mean() + 1e-12)) * (gap - usual)

    def log_likelihood(mean: np.ndarray, values: np.ndarray) -> np.ndarray:
        count, own = len(values), values.var(0, ddof=1)
        freedom = count - 1 + PRIOR
        variance = ((count - 1) * own + PRIOR * own.mean()) / freedom * (1 + 1 / count)
        return stats.t.logpdf(confidence, freedom, mean, np.sqrt(variance + 1e-12))

    return log_likelihood(middle + gap / 2, inside) - log_likelihood(middle - gap / 2, outside)


def base(confidence: np.ndarray, pool: Answers, view: str) -> np.ndarray:
    """BASE (Lassila et al., 2025): log p under the target, less the log of its mean over the pool."""
    mean = logsumexp(log_expit(pool.confidence[view].astype(float)), 0, b=1 / len(pool))
    return log_expit(confidence.astype(float)) - mean


ATTACKS: dict[str, Callable[[np.ndarray, Answers, str], np.ndarray]] = {
    LOSS: lambda confidence, pool, view: confidence,
    "LiRA": lira,
    "BASE": base,
}


def model_free(cohort: Cohort) -> np.ndarray:
    """What the split itself gives away: a regression on the candidates' traits, scored out of fold."""
    columns = [
        trait.numpy() if name == "class" else stats.rankdata(trait.nan_to_num(-1)) * 4 // (len(trait) + 1)
        for name, trait in cohort.traits.items()
    ]
    return cross_val_predict(
        LogisticRegression(max_iter=1000),
        OneHotEncoder().fit_transform(np.stack(columns, 1)),
        cohort.member.numpy(),
        cv=StratifiedKFold(FOLDS, shuffle=True, random_state=0),
        method="decision_function",
    )
