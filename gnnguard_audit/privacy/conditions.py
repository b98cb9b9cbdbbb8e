"""Checks that the reference models are a valid stand-in for the target."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy import stats
from scipy.special import expit

from gnnguard_audit.findings.common import Check
from gnnguard_audit.pool.job import ModelJob
from gnnguard_audit.privacy.design import WITH_EDGES
from gnnguard_audit.privacy.references import Answers, ReferenceRuns
from gnnguard_audit.privacy.target import TargetAnswers
from gnnguard_audit.recipes import fit_check

MASKS, DATA, LIKENESS = "withheld labels stay unused", "the given data is used", "the target fits its recipe"
INPUTS = "the model is asked what it was fed"
# In standard deviations, so that the tests of masks and data refuse a correct recipe less than once in 10,000
# audits.
SURE = 4.0
TWINS, MORE_TWINS = 4, 24
TOLERANCE = 0.05
FEWEST_NON_MEMBERS = 30


def feeds_data(references: ReferenceRuns, edges: bool = True) -> Check:
    """A model that is asked on other inputs than it knows answers nonsense, and that shows no leak.

    The `edges` are not compared where the recipe is meant to hide them, since it may do so by changing them.
    """
    if references.fed_as_asked(edges):
        return Check(INPUTS, True, "The models are asked on the features and edges that they train on.")
    return Check(
        INPUTS,
        False,
        "`train` was never seen to call its model on the features and edges that the audit would ask about, "
        "so every figure would be too low. Move its preprocessing into `load`, and any random augmentation "
        "into the model's `forward`, under `if self.training`.",
    )


def respects_masks(pool: Answers) -> Check:
    """Withheld labels are random, so a model that never read them cannot lean towards them."""
    lean, variance = pool.decoys.sum(0)
    if lean <= SURE * np.sqrt(variance) + 1e-9:
        return Check(MASKS, True, "The pool's models did not learn the random labels put on withheld items.")
    return Check(
        MASKS,
        False,
        f"`train` ignores the masks or splits: its models learned the random labels put on withheld items "
        f"({lean / np.sqrt(variance):.0f} standard deviations above chance), so the target may have trained "
        "on its test labels too. Make `train` use `train_mask`, or the training split, and no other labels.",
    )


def uses_data(pool: Answers, references: ReferenceRuns) -> Check:
    """Whether models rank their own training candidates higher than chance would. A `train` that reads its
    own copy of the data fails this, and would otherwise pass for one that memorizes nothing."""
    member = references.cohort.member.numpy()
    # [rounds, parts, candidates]. If the part that trained on a candidate were any other, the gain is noise.
    ranks = stats.rankdata(pool.confidence[WITH_EDGES], axis=0).reshape(-1, pool.parts, len(member))
    ranks = ranks - ranks.mean(1, keepdims=True)
    if (ranks * pool.inside.reshape(ranks.shape)).sum() > SURE * np.sqrt(ranks.var(1).sum()):
        return Check(DATA, True, "The pool's models answer better on what they trained on.")
    fit = pool.confidence[WITH_EDGES].mean(0)
    if (~member).sum() >= FEWEST_NON_MEMBERS:
        favour = stats.mannwhitneyu(fit[member], fit[~member], alternative="greater")
        if favour.pvalue > 0.001:
            return Check(DATA, True, "What the recipe trains on makes no difference that can be measured.")
    # Or the members may just be easier, for a recipe that learns little from any one of them.
    if references.responds():
        return Check(DATA, True, "From one seed, another training set gives another model.")
    return Check(
        DATA,
        False,
        "The training set that `train` is given makes no difference to its model, so nothing can be "
        "withheld from it. Make it train on its `data` argument, not on a global or a copy that it loads.",
    )


def fits_recipe(
    target: TargetAnswers, references: ReferenceRuns, twins: Callable[[int], Sequence[ModelJob]]
) -> Check:
    """The target against its twins, since the pool's models train on sets of another size.

    Early stopping can make a recipe's runs very unequal, so a refusal waits for more of them.
    """
    member = references.cohort.member.numpy()
    groups = {"members": member, "non-members": ~member}
    weights = {name: group / group.sum() for name, group in groups.items() if group.any()}
    if len(weights) == 2:
        weights["members less that on non-members"] = weights["members"] - weights["non-members"]

    def traits(answers: TargetAnswers | Answers) -> np.ndarray:
        fit = answers.correct if target.labels_only else expit(answers.confidence[WITH_EDGES])
        return fit @ np.column_stack(list(weights.values()))

    own, few = traits(target), traits(references.of_twins(twins(TWINS)))
    # A few runs say too little of their spread to excuse a difference by it.
    if (np.abs(own - few.mean(0)) <= TOLERANCE).all():
        return Check(LIKENESS, True, f"The target is as confident as {TWINS} reruns of its recipe.")
    more = traits(references.of_twins(twins(MORE_TWINS)))
    far, worst = fit_check.excess(torch.from_numpy(np.vstack([own, more])), TOLERANCE)[0].max(0)
    if far <= fit_check.ALLOWED:
        return Check(LIKENESS, True, f"The target is as confident as {MORE_TWINS} reruns of its recipe.")
    name, value, values = list(weights)[worst], own[worst], more[:, worst]
    return Check(
        LIKENESS,
        False,
        f"The target does not behave like {MORE_TWINS} reruns of its recipe: its mean confidence on {name} "
        f"is {value:.2f}, against {values.min():.2f} to {values.max():.2f}. Give the recipe and the training "
        "split that made it.",
    )
