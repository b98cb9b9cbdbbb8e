"""Membership inference on the target, and rehearsals of it on the pool's own models."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from gnnguard_audit.findings.privacy import Attack, Membership
from gnnguard_audit.privacy import classes, roc, spillover
from gnnguard_audit.privacy.attacks import ATTACKS, LOSS, model_free
from gnnguard_audit.privacy.design import WITH_EDGES, Cohort
from gnnguard_audit.privacy.references import Answers
from gnnguard_audit.privacy.target import TargetAnswers

REHEARSALS = 8
FEWEST_NON_MEMBERS = 10

Key = tuple[str, str]  # an attack and a view


@dataclass(frozen=True)
class Rehearsal:
    """Each attack on several of the pool's models in turn, each against the other rounds of the pool."""

    # [3, models]: the AUC, and the true-positive rates at 1% and 0.1% false positives
    figures: dict[Key, np.ndarray]
    rounds: int  # that those models come from
    spill_over: spillover.SpillOver | None = None

    @property
    def key(self) -> Key:
        """The attack that does best. The target plays no part, so its figure is not inflated."""
        return _best(self.figures)

    @property
    def auc(self) -> np.ndarray:
        return self.figures[self.key][0]

    @property
    def tpr(self) -> np.ndarray:
        """At 1% false positives."""
        return self.figures[self.key][1]

    def widened(self, attack: Attack) -> Attack:
        """With intervals that allow for the spread between runs."""
        auc, tpr, rare = self.figures[attack.name, attack.query]
        common, strict = attack.tpr_at_1pct_fpr, attack.tpr_at_01pct_fpr
        return replace(
            attack,
            auc=roc.widened(attack.auc, auc, self.rounds),
            tpr_at_1pct_fpr=common and roc.widened(common, tpr, self.rounds),
            tpr_at_01pct_fpr=strict and roc.widened(strict, rare, self.rounds),
        )


def stand_ins(pool: Answers) -> np.ndarray:
    """The models that are attacked in the target's place. Those of one round mirror each other, so they
    come from as many rounds as the pool has."""
    return np.sort(np.argsort(np.arange(len(pool)) % pool.parts, stable=True)[:REHEARSALS])


def rehearse(pool: Answers) -> Rehearsal:
    models, rows = stand_ins(pool), defaultdict[Key, list[np.ndarray]](list)
    rounds, inside = models // pool.parts, pool.inside[models]
    for number in np.unique(rounds):
        rest, own = pool.without_round(number * pool.parts), models[rounds == number]
        for view, confidence in pool.confidence.items():
            for name, attack in ATTACKS.items():
                rows[name, view].extend(attack(confidence[own], rest, view))
    figures, fitted = {key: _figures(scores, inside) for key, scores in rows.items()}, None
    if pool.kernels:
        # It costs more than the others together, so it runs only on the view in which they do best.
        view = _best(figures)[1]
        fitted, scores = spillover.fit(pool, view, models, [np.stack(rows[name, view]) for name in ATTACKS])
        figures[spillover.NAME, view] = _figures(scores, inside)
    return Rehearsal(figures, len(np.unique(rounds)), fitted)


def _figures(scores: Iterable[np.ndarray], inside: np.ndarray) -> np.ndarray:
    curves = (roc.caught(row, own)[:-1] / own.sum() for row, own in zip(scores, inside, strict=True))
    return np.transpose([(c.mean(), c[len(c) // 100], c[len(c) // 1000]) for c in curves])


def _best(figures: dict[Key, np.ndarray]) -> Key:
    return max(figures, key=lambda key: figures[key][:2].sum())


def attack_scores(
    target: TargetAnswers, pool: Answers | None, rehearsal: Rehearsal | None = None
) -> dict[Key, np.ndarray]:
    """The attack that uses the graph is among them if a `rehearsal` on this pool has fitted it."""
    if pool is None:
        return {(LOSS, view): confidence for view, confidence in target.confidence.items()}
    scores = {
        (name, view): attack(confidence, pool, view)
        for name, attack in ATTACKS.items()
        for view, confidence in target.confidence.items()
    }
    if rehearsal and (fitted := rehearsal.spill_over):
        others = [scores[name, fitted.view][None] for name in ATTACKS]
        scores[spillover.NAME, fitted.view] = fitted(target.outputs[fitted.view], others)[0]
    return scores


def infer(
    scores: dict[Key, np.ndarray],
    cohort: Cohort,
    chosen: Key = (LOSS, WITH_EDGES),
    rehearsal: Rehearsal | None = None,
) -> Membership:
    member = cohort.member.numpy()
    if (~member).sum() < FEWEST_NON_MEMBERS:
        return Membership()
    attacks, groups = {}, classes.attackable(classes.classes_of(cohort), member)
    for key, values in scores.items():
        attack = roc.measure(*key, values, member)
        attack = rehearsal.widened(attack) if rehearsal else attack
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
