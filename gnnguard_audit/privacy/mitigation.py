"""Changes to the recipe, each measured on a pool of its own: what it costs, and what it hides."""

from dataclasses import replace

import numpy as np
from scipy import stats

from gnnguard_audit.findings.privacy import Estimate, Mitigation
from gnnguard_audit.privacy import roc
from gnnguard_audit.privacy.membership import rehearse
from gnnguard_audit.privacy.memorization import memorized
from gnnguard_audit.privacy.performance import performance
from gnnguard_audit.privacy.references import References
from gnnguard_audit.settings.privacy import Change, PrivacySettings
from gnnguard_audit.settings.recipe import Training

DECAY_FACTOR, LEAST_DECAY = 10, 5e-3


def compare(references: References, settings: PrivacySettings) -> tuple[Mitigation, ...]:
    """The recipe as it is, and then with each change."""
    rows = [_measure("as it is", "The recipe, unchanged.", references, settings.models)]
    for change in dict.fromkeys(settings.mitigations):
        changed, detail = _changed(references, change)
        rows.append(
            _measure(change, detail, changed, settings.models)
            if changed
            else Mitigation(name=change, detail=detail)
        )
    return tuple(rows)


def _changed(references: References, change: Change) -> tuple[References | None, str]:
    training, cohort = references.recipe.train, references.cohort
    if change == "rewiring":
        if not cohort.membership.on_nodes:
            return None, "It applies to node classification only."
        if cohort.dataset.random_attributes:
            return None, "It needs node features, and the data has none."
        detail = "Each node is linked to those with the most similar features, and unlike links are cut."
        return replace(references, design=replace(references.design, rewired=True)), detail
    if not isinstance(training, Training):
        return None, "Your own `train` cannot take this change from outside. Make it there, and audit again."
    if change == "regularisation":
        decay = max(DECAY_FACTOR * training.weight_decay, LEAST_DECAY)
        training, detail = replace(training, weight_decay=decay), f"`weight_decay = {decay:g}`."
    elif training.keep == "best":
        return None, "The recipe already keeps its best epoch."
    elif cohort.dataset.val is None:
        return None, "It needs a validation split, and the data has none."
    else:
        training, detail = replace(training, keep="best"), '`keep = "best"`: the lowest validation loss.'
    return replace(references, recipe=replace(references.recipe, train=training)), detail


def _measure(name: str, detail: str, references: References, models: int) -> Mitigation:
    pool, cohort = references.balanced(models), references.cohort
    leak = rehearse(pool)
    return Mitigation(
        name=name,
        detail=detail,
        metric=cohort.dataset.space.metric,
        performance=_mean(performance(references)) if cohort.dataset.test else None,
        memorized=memorized(pool, cohort.member.numpy()) if cohort.membership.has_probability else None,
        auc=_mean(leak.auc),
        tpr_at_1pct_fpr=_mean(leak.tpr) if (~pool.inside[0]).sum() * 0.01 >= roc.FEWEST_FALSE else None,
    )


def _mean(values: np.ndarray) -> Estimate:
    """With its interval over models."""
    mean, margin = float(values.mean()), float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))
    return Estimate(mean, max(min(mean, 0.0), mean - margin), min(1.0, mean + margin))
