"""From guesses about fair coins to a lower bound on epsilon (Mahloujifar, Melis and Chaudhuri, 2024).

Each coin decides one canary of one run. A private mechanism lets no attacker guess many of them well.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaincinv, log_ndtr, ndtr, ndtri
from sklearn.linear_model import LogisticRegression

LEVEL = 0.05
FEWEST_GUESSES, COUNTS = 16, 24
MOST_EPSILON, MOST_SHIFT, STEPS = 30.0, 20.0, 16
NORMAL = NormalDist()

# The least chance of an event on one data set, given its chance on a neighbouring one.
Floor = Callable[[float], float]


@dataclass(frozen=True)
class LowerBound:
    epsilon: float
    made: int  # the guesses that give it
    correct: int


def lower_bound(right: np.ndarray, practice: np.ndarray, delta: float, gaussian: bool = False) -> LowerBound:
    """`right` says of each coin whether its guess was right, from the surest guess to the least sure.

    The attacker keeps its surest guesses: as large a share as does best on `practice`, which is the same for
    other coins. With `gaussian`, the bound holds for the trade-off curve of Gaussian noise; otherwise for
    any.
    """
    coins = len(right)

    def strength(made: int, correct: float) -> float:
        low, high = 0.0, MOST_SHIFT if gaussian else MOST_EPSILON
        for _ in range(STEPS):
            middle = (low + high) / 2
            refuted = _refuted(_floor(middle, delta, gaussian), coins, made, correct)
            low, high = (middle, high) if refuted else (low, middle)
        return low

    counts = np.geomspace(coins, min(FEWEST_GUESSES, coins), COUNTS).round().astype(int)
    hits = (counts * (1 - _error_rates(practice, counts / coins, gaussian))).clip(0)
    made = int(counts[np.argmax([strength(*each) for each in zip(counts, hits, strict=True)])])
    found = strength(made, correct := int(right[:made].sum()))
    return LowerBound(gaussian_epsilon(found, delta) if gaussian else found, made, correct)


def gaussian_epsilon(shift: float, delta: float) -> float:
    """Of a Gaussian mechanism whose sensitivity is `shift` standard deviations (Balle and Wang, 2018)."""

    def excess(epsilon: float) -> float:
        middle = -epsilon / shift
        return float(ndtr(middle + shift / 2) - np.exp(epsilon + log_ndtr(middle - shift / 2))) - delta

    return float(brentq(excess, 0, shift * (shift + 40))) if shift and excess(0) > 0 else 0.0


def _error_rates(right: np.ndarray, shares: np.ndarray, gaussian: bool) -> np.ndarray:
    """Among these shares of the surest guesses. Those hold too few errors to count well, so a high estimate
    is taken. Under Gaussian noise a curve through all the guesses is better, as far as the count allows
    it."""
    counts = np.ceil(shares * len(right)).astype(int)
    errors = (~right).cumsum()[counts - 1]
    expected = gammaincinv(errors + 1, 0.7)
    if gaussian and right.any() and not right.all():
        sureness = -ndtri((np.arange(len(right))[:, None] + 0.5) / len(right) / 2)
        curve = LogisticRegression().fit(sureness, ~right).predict_proba(sureness)[:, 1].cumsum()[counts - 1]
        expected = curve.clip(gammaincinv(errors + 1e-9, 0.05), gammaincinv(errors + 1, 0.95))
    return expected / counts


def _floor(strength: float, delta: float, gaussian: bool) -> Floor:
    """`strength` is epsilon or, for Gaussian noise, the sensitivity in its standard deviations."""
    if gaussian:
        return lambda chance: NORMAL.cdf(NORMAL.inv_cdf(min(chance, 1 - 1e-16)) - strength)
    return lambda chance: max(0.0, chance - delta) * math.exp(-strength)


def _refuted(floor: Floor, coins: int, made: int, correct: float) -> bool:
    """Their Algorithm 3. If so many right guesses had a chance of `LEVEL`, then fewer would have some chance
    too, and so on down. The mechanism is refuted if those chances add up to more than 1."""
    right, wrong = LEVEL * correct / coins, LEVEL * (made - correct) / coins
    for fewer in range(1, int(correct) + 1):
        if (more := floor(right) - wrong) <= 1e-9 * wrong or right + wrong > made / coins:
            break
        right, wrong = right + (correct - fewer) / (made - correct + fewer) * more, wrong + more
    return right + wrong > made / coins
