"""The candidates by class, degree and their other traits, to say who is most exposed."""

import numpy as np

from gnnguard_audit.findings.privacy import Exposure
from gnnguard_audit.privacy import classes
from gnnguard_audit.privacy.design import Cohort


def groups_of(cohort: Cohort) -> dict[str, classes.Classes]:
    """By class, and by the members' quarters of each other trait, as far as ties allow."""
    found, member = dict[str, classes.Classes](), cohort.member.numpy()
    for by, trait in cohort.traits.items():
        values = trait.numpy()
        if not len(own := values[member & ~np.isnan(values)]):
            continue
        cuts = np.unique(own) if by == "class" else np.quantile(own, [0.25, 0.5, 0.75], method="lower")
        if by != "class":  # a value that many share at the top, as a homophily of 1 is, is a group of its own
            cuts = np.where(cuts < own.max(), cuts, own[own < own.max()].max(initial=own.min()))
        place = np.where(np.isnan(values), -1, np.searchsorted(cuts, values))
        for number in np.unique(place[place >= 0]):
            if len(inside := values[member & (place == number)]) >= classes.SMALLEST_GROUP:
                ends = (f"{round(float(end), 2):g}" for end in (inside.min(), inside.max()))
                found.setdefault(by, {})[" to ".join(dict.fromkeys(ends))] = np.flatnonzero(place == number)
    return found


def exposures(scores: np.ndarray, cohort: Cohort, rates: bool) -> tuple[Exposure, ...]:
    """One attack in each group but the classes, which every attack has. `rates` need enough non-members."""
    member, traits, found = cohort.member.numpy(), groups_of(cohort), []
    for by, groups in traits.items():
        if by != "class" and len(groups) > 1:
            aucs, shares = classes.leaks(scores, member, classes.attackable(groups, member), len(traits))
            found += [
                Exposure(by=by, auc=auc, tpr_at_1pct_fpr=share if rates else None)
                for auc, share in zip(aucs, shares, strict=True)
            ]
    return tuple(found)
