"""M(v): the mean probability of v's label under models that trained on it, less that under the others."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats
from scipy.special import expit

from gnnguard_audit.findings.common import Rate
from gnnguard_audit.findings.privacy import Group, Memorization, Protocol
from gnnguard_audit.privacy import classes
from gnnguard_audit.privacy.design import WITH_EDGES, Cohort
from gnnguard_audit.privacy.groups import groups_of
from gnnguard_audit.privacy.references import Answers

THRESHOLD = 0.5
BINS, RESAMPLES = 20, 200


@dataclass(frozen=True)
class Scores:
    """[candidates] values of M, with their 95% intervals."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def share(flags: np.ndarray) -> Rate:
    return Rate.of(int(flags.sum()), len(flags))


def sides(pool: Answers, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[rounds, candidates] of the models that trained on each, and [others, candidates] of the rest."""
    inside, outside = (
        values.T[side.T].reshape(values.shape[1], -1).T for side in (pool.inside, ~pool.inside)
    )
    return inside, outside


def scores(pool: Answers) -> Scores:
    gains = _gains(pool)
    margin = stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)
    value = gains.mean(0)
    return Scores(value, (value - margin).clip(-1, 1), (value + margin).clip(-1, 1))


def memorized(pool: Answers, member: np.ndarray) -> Rate:
    """The interval covers the sampling of items and, by a bootstrap of the rounds, that of models."""
    gains = _gains(pool)[:, member]
    rate, rounds = share(gains.mean(0) > THRESHOLD), len(gains)
    draws = np.random.default_rng(0).multinomial(rounds, np.full(rounds, 1 / rounds), RESAMPLES) / rounds
    margin = 1.96 * float(np.std([(weights @ gains > THRESHOLD).mean() for weights in draws]))
    return replace(
        rate,
        low=max(0.0, min(rate.low, rate.rate - margin)),
        high=min(1.0, max(rate.high, rate.rate + margin)),
    )


def of_recipe(pool: Answers, protocol: Answers, cohort: Cohort) -> Memorization:
    member = cohort.member.numpy()
    value, rate = scores(pool).value, memorized(pool, member)
    # Half of the models without an item against the other half. With fewer models it errs on the high side.
    first, second = np.array_split(_outside(pool)[:, member], 2)
    floor = first.mean(0) - second.mean(0)
    return Memorization(
        rate=rate.rate,
        memorized=rate,
        noise_floor=share(floor > THRESHOLD),
        basis="recipe",
        histogram=_histogram(value[member]),
        floor_histogram=_histogram(floor),
        groups=_groups(value > THRESHOLD, cohort),
        classes=classes.memorized(value > THRESHOLD, member, classes.classes_of(cohort)),
        protocol=by_protocol(protocol, member),
    )


def of_target(confidence: np.ndarray, pool: Answers, cohort: Cohort) -> Memorization:
    """The target alone against the models without each item. Non-members give the floor."""
    value, member = expit(confidence) - _outside(pool).mean(0), cohort.member.numpy()
    rate = share(value[member] > THRESHOLD)
    return Memorization(
        rate=rate.rate,
        memorized=rate,
        noise_floor=None if member.all() else share(value[~member] > THRESHOLD),
        basis="target",
        histogram=_histogram(value[member]),
        floor_histogram=() if member.all() else _histogram(value[~member]),
    )


def by_protocol(answers: Answers, member: np.ndarray) -> Protocol:
    f, g = np.split(expit(answers.confidence[WITH_EDGES]), 2)
    flags = f.mean(0) - g.mean(0) > THRESHOLD
    return Protocol(
        memorized=share(flags[answers.inside[0] & ~answers.inside[-1]]),
        noise_floor=None if member.all() else share(flags[~member]),
        runs=len(f),
    )


def _outside(pool: Answers) -> np.ndarray:
    return sides(pool, expit(pool.confidence[WITH_EDGES]))[1]


def _gains(pool: Answers) -> np.ndarray:
    """[rounds, candidates]: M as each round alone gives it. Rounds are independent of each other."""
    inside, outside = sides(pool, expit(pool.confidence[WITH_EDGES].astype(float)))
    return inside - outside.reshape(len(inside), pool.parts - 1, -1).mean(1)


def _histogram(values: np.ndarray) -> tuple[int, ...]:
    return tuple(np.histogram(values, BINS, (-1, 1))[0].tolist())


def _groups(flags: np.ndarray, cohort: Cohort) -> tuple[Group, ...]:
    member = cohort.member.numpy()
    return tuple(
        Group(by, name, share(flags[places][member[places]]))
        for by, groups in groups_of(cohort).items()
        for name, places in groups.items()
    )
