"""Membership inference on the target, and rehearsals of it on the pool's own models."""

from dataclasses import dataclass, replace

import numpy as np

from gnnguard_audit.findings.privacy import Membership
from gnnguard_audit.privacy import classes, roc
from gnnguard_audit.privacy.attacks import ATTACKS, LOSS, model_free
from gnnguard_audit.privacy.design import WITH_EDGES, Cohort
from gnnguard_audit.privacy.references import Answers
from gnnguard_audit.privacy.target import TargetAnswers

REHEARSALS = 8
FEWEST_NON_MEMBERS = 10

Key = tuple[str, str]  # an attack and a view


@dataclass(frozen=True)
class Rehearsal:
    """One attack on several of the pool's models in turn, each against the rest of the pool."""

    key: Key
    auc: np.ndarray
    tpr: np.ndarray  # at 1% false positives


def rehearse(pool: Answers) -> Rehearsal:
    """The attack that does best on the pool. The target plays no part, so its figure is not inflated."""
    figures: dict[Key, list[tuple[float, float]]] = {}
    for first in range(0, REHEARSALS, pool.parts):
        rest, models = pool.without_round(first), slice(first, min(first + pool.parts, REHEARSALS))
        for view, confidence in pool.confidence.items():
            for name, attack in ATTACKS.items():
                for scores, inside in zip(
                    attack(confidence[models], rest, view), pool.inside[models], strict=True
                ):
                    found = roc.caught(scores, inside)[:-1] / inside.sum()
                    figures.setdefault((name, view), []).append((found.mean(), found[len(found) // 100]))
    best = max(figures, key=lambda key: np.sum(figures[key]))
    return Rehearsal(best, *np.transpose(figures[best]))


def attack_scores(target: TargetAnswers, pool: Answers | None) -> dict[Key, np.ndarray]:
    if pool is None:
        return {(LOSS, view): confidence for view, confidence in target.confidence.items()}
    return {
        (name, view): attack(confidence, pool, view)
        for name, attack in ATTACKS.items()
        for view, confidence in target.confidence.items()
    }


def infer(scores: dict[Key, np.ndarray], cohort: Cohort, chosen: Key = (LOSS, WITH_EDGES)) -> Membership:
    member = cohort.member.numpy()
    if (~member).sum() < FEWEST_NON_MEMBERS:
        return Membership()
    attacks, groups = {}, classes.attackable(classes.classes_of(cohort), member)
    for key, values in scores.items():
        attack = roc.measure(*key, values, member)
        aucs, rates = classes.leaks(values, member, groups, len(scores))
        attacks[key] = replace(
            attack, auc_by_class=aucs, tpr_by_class=rates if attack.tpr_at_1pct_fpr else ()
        )
    best = attacks[chosen]
    return Membership(
        auc=best.auc.value,
        tpr_at_1pct_fpr=best.tpr_at_1pct_fpr.value if best.tpr_at_1pct_fpr else None,
        tpr_at_01pct_fpr=best.tpr_at_01pct_fpr.value if best.tpr_at_01pct_fpr else None,
        chosen=best,
        attacks=tuple(attacks.values()),
        control=roc.measure("model-free control", "none", model_free(cohort), member),
    )
