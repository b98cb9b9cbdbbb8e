"""The `membership` check as a script would make it with SciPy and scikit-learn: the same four attacks, their
rehearsal on the pool, the model-free control, and each figure's interval."""

from typing import Any

import numpy as np
from scipy import optimize, special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import OneHotEncoder

from benchmarks.speed import spillover
from gnnguard_audit.privacy.attacks import FOLDS, LOSS, PRIOR
from gnnguard_audit.privacy.membership import stand_ins
from gnnguard_audit.privacy.references import Answers
from gnnguard_audit.privacy.roc import FEWEST_FALSE
from gnnguard_audit.privacy.spillover import NAME
from gnnguard_audit.privacy.target import TargetAnswers


def attacks(own: np.ndarray, values: np.ndarray, inside: np.ndarray) -> dict[str, np.ndarray]:
    own, values, sides = own.astype(float), values.astype(float), (inside, ~inside)
    counts = [side[:, 0].sum() for side in sides]
    means = [(values * side).sum(0) / n for side, n in zip(sides, counts, strict=True)]
    squares = [((values - mean) ** 2 * side).sum(0) for side, mean in zip(sides, means, strict=True)]
    noise = sum(s.mean() / (n - 1) / n for s, n in zip(squares, counts, strict=True))
    centre, gap = (means[0] + means[1]) / 2, means[0] - means[1]
    ease = stats.rankdata(centre) / len(centre)
    trend = np.polyval(np.polyfit(ease, gap, 3), ease)
    gap = trend + (gap - trend) * max(0, 1 - noise / np.mean((gap - trend) ** 2))
    ratio = np.zeros_like(own)
    for sign, n, s in zip((1, -1), counts, squares, strict=True):
        variance = (s + PRIOR * s.mean() / (n - 1)) / (n - 1 + PRIOR) * (n + 1) / n
        ratio += sign * stats.t.logpdf(own, n - 1 + PRIOR, centre + sign * gap / 2, variance**0.5)
    return {LOSS: own, "LiRA": ratio, "BASE": special.log_expit(own) - np.log(special.expit(values).mean(0))}


def _found(scores: np.ndarray, member: np.ndarray) -> np.ndarray:
    """The members ranked above each non-member."""
    ranked = member[np.argsort(-scores)]
    return ranked.cumsum()[~ranked]


def figures(scores: np.ndarray, member: np.ndarray) -> dict[Any, Any]:
    """The curve, and each figure with the ends of its interval."""
    members, others, ranks = member.sum(), (~member).sum(), stats.rankdata(scores)
    wins = (ranks[member] - stats.rankdata(scores[member])) / others
    losses = (ranks[~member] - stats.rankdata(scores[~member])) / members
    margin = 1.96 * np.hypot(stats.sem(wins), stats.sem(losses))
    result = {"roc": roc_curve(member, scores), "auc": wins.mean() + np.array([0, -margin, margin])}
    found = _found(scores, member)
    for fpr in (rate for rate in (0.01, 0.001) if others * rate >= FEWEST_FALSE):
        k = np.arange(int(stats.binom.isf(1e-9, others, fpr)) + 1)
        chances = stats.binom.pmf(k, others, fpr)
        low = 1 - _bound(members - np.append(0, found)[k], members, chances)
        result[fpr] = np.array([found[int(others * fpr)] / members, low, _bound(found[k], members, chances)])
    return result


def _bound(hits: np.ndarray, trials: int, chances: np.ndarray) -> float:
    def excess(rate: float) -> float:
        return (
            chances @ np.nan_to_num(special.betainc(hits + 1, trials - hits, rate) * (hits < trials)) - 0.975
        )

    return optimize.brentq(excess, 0, 1) if excess(1) > 0 else 1.0


def _rehearsed(scores: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """[models, 3]: the AUC and both true-positive rates."""
    curves = [_found(row, own) / own.sum() for row, own in zip(scores, inside, strict=True)]
    return np.array([(c.mean(), c[len(c) // 100], c[len(c) // 1000]) for c in curves])


def _widened(found: dict[Any, Any], runs: np.ndarray, rounds: int) -> dict[Any, Any]:
    for name, variance in zip(("auc", 0.01, 0.001), runs.var(0, ddof=1), strict=True):
        if name in found:
            sides = found[name][1:] - found[name][0]
            lacking = np.maximum(0, variance - (sides / 1.96) ** 2) * stats.t.ppf(0.975, rounds - 1) ** 2
            found[name][1:] = np.clip(found[name][0] + np.sqrt(sides**2 + lacking) * [-1, 1], 0, 1)
    return found


def check(
    target: TargetAnswers,
    pool: Answers,
    member: np.ndarray,
    traits: dict[str, np.ndarray],
    graph: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None,
) -> dict[Any, Any]:
    """The `figures` of each attack and view, those of the "control", and the attack that was "chosen".
    `graph` holds the features, the edges and the candidates' nodes."""
    models, scores = stand_ins(pool), {}
    rounds, inside = models // pool.parts, pool.inside[models]
    for view, values in pool.confidence.items():
        rests = [np.arange(len(pool)) // pool.parts != number for number in rounds]
        rows = [attacks(values[m], values[r], pool.inside[r]) for m, r in zip(models, rests, strict=True)]
        rows.append(attacks(target.confidence[view], values, pool.inside))
        scores |= {(name, view): np.stack([row[name] for row in rows]) for name in rows[0]}
    rehearsed = {key: _rehearsed(rows[:-1], inside) for key, rows in scores.items()}

    def best() -> tuple[str, str]:
        return max(rehearsed, key=lambda key: rehearsed[key][:, :2].sum())

    if graph:
        view = best()[1]
        others = [rows for key, rows in scores.items() if key[1] == view]
        grams = spillover.kernels(*graph)
        scores[NAME, view] = spillover.attack(grams, pool, view, models, target.outputs[view], others)
        rehearsed[NAME, view] = _rehearsed(scores[NAME, view][:-1], inside)
    result: dict[Any, Any] = {"chosen": best()}
    for key, rows in scores.items():
        result[key] = _widened(figures(rows[-1], member), rehearsed[key], len(set(rounds)))
    quartiles = {k: stats.rankdata(np.nan_to_num(v, nan=-1)) * 4 // (len(v) + 1) for k, v in traits.items()}
    table = np.column_stack([(traits if name == "class" else quartiles)[name] for name in traits])
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0)
    encoded = OneHotEncoder().fit_transform(table)
    control = cross_val_predict(LogisticRegression(), encoded, member, cv=folds, method="decision_function")
    return result | {"control": figures(control, member)}
