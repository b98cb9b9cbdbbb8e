"""Changes to the recipe, each measured on a pool of its own: what it costs, and what it hides."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.findings.privacy import Estimate, Mitigation
from gnnguard_audit.pool.job import Edit, ModelJob
from gnnguard_audit.privacy import roc
from gnnguard_audit.privacy.membership import rehearse
from gnnguard_audit.privacy.memorization import memorized
from gnnguard_audit.privacy.performance import performance
from gnnguard_audit.privacy.references import ReferenceRuns
from gnnguard_audit.privacy.steering import (
    DECAY_FACTOR,
    LEAST_DECAY,
    Decayed,
    Steered,
    StoppedEarly,
    stronger,
)
from gnnguard_audit.recipes.owner_run import OwnerRun
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.privacy import Change, PrivacySettings
from gnnguard_audit.settings.recipe import Training
from gnnguard_audit.usercode.seeding import VARY_ALL, Seeding


@dataclass(frozen=True)
class SteeredRecipe(Recipe):
    steering: type[Steered]

    def job(self, seed: int, edit: Edit | None = None, seeding: Seeding = VARY_ALL) -> ModelJob:
        original = super().job(seed, edit, seeding)
        assert isinstance(original, OwnerRun)
        return self.steering(self.blueprint, original)


def compare(references: ReferenceRuns, settings: PrivacySettings) -> tuple[Mitigation, ...]:
    """The recipe as it is, and then with each change."""
    rows = [_measure("as it is", "The recipe, unchanged.", references, settings.models)]
    for change in dict.fromkeys(settings.mitigations):
        changed, detail = _changed(references, change)
        try:
            row = _measure(change, detail, changed, settings.models) if changed else None
        except AuditError as error:
            if isinstance(error.__cause__, OSError):  # of the machine, not of the change
                raise
            row, detail = None, str(error)
        rows.append(row or Mitigation(name=change, detail=detail))
    return tuple(rows)


def _changed(references: ReferenceRuns, change: Change) -> tuple[ReferenceRuns | None, str]:
    recipe, cohort = references.recipe, references.cohort
    if change == "rewiring":
        if not cohort.membership.on_nodes:
            return None, "It applies only where the items are the nodes of one graph."
        if cohort.graph.schema.typed:
            return None, "It applies only to a graph with one type of node."
        if cohort.dataset.random_attributes:
            return None, "It needs node features, and the data has none."
        detail = "Each node is linked to those with the most similar features, and unlike links are cut."
        return replace(references, design=replace(references.design, rewired=True)), detail
    training = recipe.train if isinstance(recipe.train, Training) else None
    if change == "regularisation":
        if training:
            decay = stronger(training.weight_decay)
            recipe, detail = (
                replace(recipe, train=replace(training, weight_decay=decay)),
                f"Weight decay is {decay:g}.",
            )
        else:
            recipe = SteeredRecipe(recipe.blueprint, recipe.train, Decayed)
            detail = f"Weight decay is {DECAY_FACTOR} times as high, and at least {LEAST_DECAY:g}."
        return replace(references, recipe=recipe), detail
    if cohort.dataset.val is None:
        return None, "It needs a validation split, and the data has none."
    if training is None:
        recipe = SteeredRecipe(recipe.blueprint, recipe.train, StoppedEarly)
    elif training.keep == "best":
        return None, "The recipe already keeps its best epoch."
    else:
        recipe = replace(recipe, train=replace(training, keep="best"))
    return replace(references, recipe=recipe), "The weights with the lowest validation loss are kept."


def _measure(name: str, detail: str, references: ReferenceRuns, models: int) -> Mitigation:
    pool, cohort = references.balanced(models), references.cohort
    leak, enough = rehearse(pool), (~pool.inside[0]).sum() * 0.01 >= roc.FEWEST_FALSE
    return Mitigation(
        name=name,
        detail=detail,
        metric=cohort.dataset.head.metric,
        performance=_mean(performance(references)) if cohort.dataset.test else None,
        memorized=memorized(pool, cohort.member.numpy()) if cohort.dataset.head.has_probability else None,
        auc=_mean(leak.auc, leak.rounds),
        tpr_at_1pct_fpr=_mean(leak.tpr, leak.rounds) if enough else None,
    )


def _mean(values: np.ndarray, independent: int | None = None) -> Estimate:
    """With its interval over models, of which so many are `independent`. By default all are."""
    count, mean = independent or len(values), float(values.mean())
    margin = float(stats.t.ppf(0.975, count - 1) * values.std(ddof=1) / count**0.5)
    return Estimate(mean, max(min(mean, 0.0), mean - margin), min(1.0, mean + margin))
