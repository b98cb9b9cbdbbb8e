"""Several membership scores made into one, by a logistic regression on models whose members are known."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

# Beyond this many standard deviations a score counts by its logarithm, so that no outlier decides.
LINEAR_RANGE = 2
MOST_ROWS, STEPS = 20_000, 12


@dataclass(frozen=True)
class Stack:
    scales: np.ndarray  # [scores]
    weights: np.ndarray  # [scores + 1], the last of which is the intercept

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """The [candidates, models] log-odds of membership, from [scores, candidates, models]."""
        return np.tensordot(self.weights, _table(scores, self.scales), 1)


def stacked(scores: np.ndarray, inside: np.ndarray, half: np.ndarray) -> tuple[Stack, np.ndarray]:
    """The stack, and the log-odds of the models that it was fitted on. Each `half` of those is scored by
    the other's weights, so that the fit does not flatter them."""
    scales = (LINEAR_RANGE * scores.std((1, 2), dtype=float) + 1e-20).astype(np.float32)
    table = _table(scores, scales)
    first, second = (_fit(table.compress(own, 2), inside.compress(own, 1)) for own in (half, ~half))
    odds = np.where(half, np.tensordot(second, table, 1), np.tensordot(first, table, 1))
    return Stack(scales, (first + second) / 2), odds


def _table(scores: np.ndarray, scales: np.ndarray) -> np.ndarray:
    squashed = LINEAR_RANGE * np.arcsinh(scores / scales[:, None, None])
    return np.concatenate([squashed, np.ones_like(squashed[:1])])


def _fit(table: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Newton's method, with a standard normal prior on each weight."""
    rows = slice(None, None, 1 + inside.size // MOST_ROWS)
    x, y = table[:, rows].reshape(len(table), -1).astype(float), inside[rows].ravel()
    weights = np.zeros(len(x))
    for _ in range(STEPS):
        chance = expit(weights @ x)
        gradient = x @ (y - chance) - weights
        # The floor keeps a step short where the scores all but separate the members.
        curvature = (x * np.maximum(chance * (1 - chance), 0.01)) @ x.T + np.eye(len(x))
        weights += (step := np.linalg.solve(curvature, gradient))
        if step @ gradient < 0.1:
            break
    return weights.astype(np.float32)
