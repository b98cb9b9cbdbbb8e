"""An attack that uses the graph. Training on one candidate also moves the answers about those that are like
it, which hides their own membership. This attack works out that spill-over, and takes it off.

To first order, training adds to the logits a kernel times each member's *pull*, which is a multiple of its
residual. So a model's departure from the pool's mean is linear in who its members are, and a ridge regression
recovers them. The pool gives the kernel, the ridge, and the weight of the result beside the other attacks.

Arrays are [candidates, columns, models] or [candidates, models], so that one product serves all the models.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls
from scipy.special import expit

from gnnguard_audit.privacy.outputs import Outputs
from gnnguard_audit.privacy.references import Answers
from gnnguard_audit.privacy.similarity import Kernel, Mixture
from gnnguard_audit.privacy.stacking import Stack, stacked

NAME = "graph-aware LiRA"
STEPS = 5  # of conjugate gradients
TINY = 1e-12


@dataclass(frozen=True)
class Stage:
    # At a minimum of the loss, a member's pull is the model's own residual. Short of one, it is the sum of
    # the residuals along the way, which the candidate's usual residual in the pool describes better.
    converged: bool
    ridge: float  # in units of the variance that the true members leave unexplained
    rounds: int  # each of which starts from the last one's beliefs


STAGES = (Stage(converged=False, ridge=0.1, rounds=1), Stage(converged=True, ridge=1.0, rounds=3))


@dataclass(frozen=True)
class _Reading:
    """Some models' outputs, beside those of the pool."""

    departures: np.ndarray
    pulls: np.ndarray
    usual: np.ndarray  # the pool's mean pull, in which a model without the candidate counts as 0

    @staticmethod
    def of(own: Outputs, pool: Answers, view: str, others: np.ndarray, stage: Stage) -> _Reading:
        """`others` is [the pool's models, own models]: which ones each is compared with."""
        theirs, shares = pool.outputs[view], (others / others.sum(0)).astype(np.float32)

        def mean(values: np.ndarray) -> np.ndarray:
            return np.tensordot(values, shares, (0, 0))

        departures = _in_units(own.logits.transpose(1, 2, 0) - mean(theirs.logits), theirs.logits)
        departures -= departures.mean(0)
        residuals = _in_units(theirs.residuals, theirs.residuals)
        if stage.converged:
            pulls = _in_units(own.residuals.transpose(1, 2, 0), theirs.residuals)
            return _Reading(departures, pulls, mean(residuals * pool.inside[..., None]))
        # Every candidate begins with a large residual, so pulls differ less than the last residuals do.
        pulls = mean(residuals)
        pulls /= (_dot(pulls, pulls)[:, None] + TINY) ** 0.25
        return _Reading(departures, pulls, pulls / pool.parts)

    def kernel(self, kernels: Sequence[Kernel], inside: np.ndarray) -> Mixture:
        """The mixture under which the true members best explain the departures."""
        causes = (self.pulls * inside[:, None] - self.usual).reshape(len(inside), -1)
        effects = np.stack([kernel(causes).ravel() for kernel in kernels], 1)
        return Mixture(kernels, nnls(effects, self.departures.ravel(), maxiter=100)[0].astype(np.float32))


class _Regression:
    """Of the departures on who is a member. All is measured along each candidate's own pull."""

    def __init__(self, reading: _Reading, kernel: Mixture) -> None:
        self._pulls, self._kernel = reading.pulls, kernel
        self._departures = _dot(reading.departures, reading.pulls)
        self._seen = self._departures + _dot(kernel(reading.usual), reading.pulls)
        self._own = kernel.diagonal[:, None] * _dot(reading.pulls, reading.pulls)  # its effect on itself

    def noise(self, inside: np.ndarray) -> float:
        return float(np.square(self._seen - self._effect(inside)).sum() / (self._own.sum() + TINY)) + TINY

    def evidence(self, odds: np.ndarray, ridge: float) -> list[np.ndarray]:
        """The terms of each candidate's log-likelihood ratio, when the others' spill-over is taken off. The
        noise may or may not grow with the pull, so each term comes in two scales."""
        prior = expit(odds)
        doubt = np.sqrt(prior * (1 - prior))
        posterior = prior + doubt * _solve(
            lambda x: doubt * self._effect(doubt * x) + ridge * x,
            doubt * (self._seen - self._effect(prior)),
            doubt * doubt * self._own + ridge,
        )
        own, root = self._own, np.sqrt(self._own) + TINY
        terms = [self._seen - self._effect(posterior), self._departures, own, own * posterior, own * prior]
        return [*terms, *(term / root for term in terms)]

    def _effect(self, members: np.ndarray) -> np.ndarray:
        return _dot(self._kernel(self._pulls * members[:, None]), self._pulls)


@dataclass(frozen=True)
class _FittedStage:
    stage: Stage
    kernel: Mixture
    ridge: float
    stacks: list[Stack]


@dataclass(frozen=True)
class SpillOver:
    """The attack, fitted to one view of a pool."""

    pool: Answers
    view: str
    stages: list[_FittedStage]

    def __call__(self, outputs: Outputs, others: Sequence[np.ndarray]) -> np.ndarray:
        """[models, candidates] scores, from the other attacks' scores of that shape."""
        scores, odds = _start(others, self.pool)
        everyone = np.ones((len(self.pool), odds.shape[1]))
        for fitted in self.stages:
            reading = _Reading.of(outputs, self.pool, self.view, everyone, fitted.stage)
            regression = _Regression(reading, fitted.kernel)
            for stack in fitted.stacks:
                odds = stack(np.stack([*scores, *regression.evidence(odds, fitted.ridge)]))
            scores.append(odds)
        return odds.T


def fit(
    pool: Answers, view: str, models: np.ndarray, others: Sequence[np.ndarray]
) -> tuple[SpillOver, np.ndarray]:
    """The attack, and its scores on these of the pool's `models`, each against the other rounds."""
    rounds, inside, outputs = models // pool.parts, pool.inside[models].T, pool.outputs[view][models]
    rest = np.arange(len(pool))[:, None] // pool.parts != rounds
    (scores, odds), stages = _start(others, pool), []
    for stage in STAGES:
        reading = _Reading.of(outputs, pool, view, rest, stage)
        regression = _Regression(reading, kernel := reading.kernel(pool.kernels, inside))
        ridge, stacks = stage.ridge * regression.noise(inside), []
        # Where no kernel explains anything, one round is enough to weigh the other attacks.
        for _ in range(stage.rounds if kernel.weights.any() else 1):
            evidence = np.stack([*scores, *regression.evidence(odds, ridge)])
            stack, odds = stacked(evidence, inside, rounds % 2 == 0)
            stacks.append(stack)
        scores.append(odds)
        stages.append(_FittedStage(stage, kernel, ridge, stacks))
    return SpillOver(pool, view, stages), odds.T


def _start(others: Sequence[np.ndarray], pool: Answers) -> tuple[list[np.ndarray], np.ndarray]:
    """The other attacks' scores, and the log-odds of membership before any evidence."""
    scores = [np.ascontiguousarray(values.T, np.float32) for values in others]
    return scores, np.full_like(scores[0], -np.log(pool.parts - 1))


def _in_units(values: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Of the largest of the pool's first model, so that a regression's squares fit single precision."""
    return np.divide(values, np.abs(theirs[0]).max() or 1, order="C")


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ckm,ckm->cm", first, second)


def _solve(times: Callable[[np.ndarray], np.ndarray], right: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """A few steps of preconditioned conjugate gradients, on each model's own system."""
    solution, direction, last = np.zeros_like(right), np.zeros_like(right), np.ones_like(right[0])
    for _ in range(STEPS):
        scaled = right / diagonal
        size = np.einsum("cm,cm->m", right, scaled)
        direction = scaled + _ratio(size, last) * direction
        image = times(direction)
        step = _ratio(size, np.einsum("cm,cm->m", direction, image))
        solution, right, last = solution + step * direction, right - step * image, size
    return solution


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """It is 0 for a system that is already solved."""
    return np.divide(above, below, out=np.zeros_like(above), where=below > TINY * TINY)
