"""From guesses about fair coins to a lower bound on epsilon (Mahloujifar, Melis and Chaudhuri, 2024).

Each coin decides one canary of one run. A private mechanism lets no attacker guess many of them well.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import brentq
from scipy.special import log_ndtr, ndtr

LEVEL = 0.05
FEWEST_GUESSES, COUNTS = 16, 24
MOST_EPSILON, MOST_SHIFT, STEPS = 30.0, 20.0, 16
NORMAL = NormalDist()

# The least chance of an event on one data set, given its chance on a neighbouring one.
Floor = Callable[[float], float]


@dataclass(frozen=True)
class Bound:
    epsilon: float
    made: int  # the guesses that give it
    correct: int


def lower_bound(right: np.ndarray, practice: np.ndarray, delta: float, gaussian: bool = False) -> Bound:
    """`right` says of each coin whether its guess was right, from the surest guess to the least sure.

    The attacker keeps its surest guesses: as large a share as does best on `practice`, which is the same for
    other coins. With `gaussian`, the bound holds for the trade-off curve of Gaussian noise; otherwise for
    any.
    """
    coins, scale, wrong = len(right), len(right) / len(practice), (~practice).cumsum()

    def strength(made: int, correct: int) -> float:
        low, high = 0.0, MOST_SHIFT if gaussian else MOST_EPSILON
        for _ in range(STEPS):
            middle = (low + high) / 2
            refuted = _refuted(_floor(middle, delta, gaussian), coins, made, correct)
            low, high = (middle, high) if refuted else (low, middle)
        return low

    def promise(count: int) -> float:
        made = round(count * scale)
        return strength(made, max(0, made - round((wrong[count - 1] + 0.5) * scale)))

    counts = np.geomspace(len(practice), min(FEWEST_GUESSES, len(practice)), COUNTS).round().astype(int)
    # Smoothed, so that a few lucky guesses do not decide.
    best = gaussian_filter1d([promise(count) for count in counts.tolist()], 1.5).argmax()
    made = max(1, round(counts[best] * scale))
    found = strength(made, correct := int(right[:made].sum()))
    return Bound(gaussian_epsilon(found, delta) if gaussian else found, made, correct)


def gaussian_epsilon(shift: float, delta: float) -> float:
    """Of a Gaussian mechanism whose sensitivity is `shift` standard deviations (Balle and Wang, 2018)."""

    def excess(epsilon: float) -> float:
        middle = -epsilon / shift
        return float(ndtr(middle + shift / 2) - np.exp(epsilon + log_ndtr(middle - shift / 2))) - delta

    return float(brentq(excess, 0, shift * (shift + 40))) if shift and excess(0) > 0 else 0.0


def _floor(strength: float, delta: float, gaussian: bool) -> Floor:
    """`strength` is epsilon or, for Gaussian noise, the sensitivity in its standard deviations."""
    if gaussian:
        return lambda chance: NORMAL.cdf(NORMAL.inv_cdf(min(chance, 1 - 1e-16)) - strength)
    return lambda chance: max(0.0, chance - delta) * math.exp(-strength)


def _refuted(floor: Floor, coins: int, made: int, correct: int) -> bool:
    """Their Algorithm 3. If so many right guesses had a chance of `LEVEL`, then fewer would have some chance
    too, and so on down. The mechanism is refuted if those chances add up to more than 1."""
    right, wrong = LEVEL * correct / coins, LEVEL * (made - correct) / coins
    for count in range(correct - 1, -1, -1):
        if (more := floor(right) - wrong) <= 1e-9 * wrong or right + wrong > made / coins:
            break
        right, wrong = right + count / (made - count) * more, wrong + more
    return right + wrong > made / coins
