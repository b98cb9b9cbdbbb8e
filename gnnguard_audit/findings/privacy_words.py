"""Privacy figures as sentences. Each has its interval, and one that chance explains is never an ability."""

from gnnguard_audit.findings.privacy import Attack, Edges, Erasure, Estimate, Memorization, Population


def memorized(found: Memorization, who: Population) -> str:
    assert found.memorized is not None
    rate, floor = Estimate.of(found.memorized), found.noise_floor
    items = f"of the {found.memorized.total:,} training {who.item}s"
    if rate.low <= (floor.rate if floor else 0):
        return (
            f"No memorization was shown: {rate.worded('.1%')} {items} pass its threshold, as noise alone may."
        )
    part, more = found.worst_class, ""
    if part and part.least > rate.value:
        more = f", and {part.estimate.worded('.1%')} of those in {part.name}"
    return f"The {found.basis or 'recipe'} memorizes {rate.worded('.1%')} {items}{more}."


def told_apart(attack: Attack, who: Population) -> str:
    """By the figure at 1% false positives if that is above chance, and otherwise by the AUC."""
    rate, auc, part = attack.tpr_at_1pct_fpr, attack.auc, attack.worst_class
    # A class is named if it is surely worse than chance, and than the whole.
    if part and part.least <= (max(0.01, rate.value) if rate else max(0.5, auc.value)):
        part = None
    worst = ""
    if part and rate:
        worst = f" In {part.name} they pick out {part.estimate.worded('.1%')} at 1% false positives."
    elif part:
        worst = (
            f" In {part.name} they pick the training {who.item} of two {part.estimate.worded('.0%')} "
            "of the time."
        )
    if rate and rate.low > 0.01:
        found = f"An outsider can pick out {rate.worded('.1%')} of the training {who.item}s"
        return f"{found} while wrongly naming 1% of the others.{worst}"
    if auc.low > 0.5:
        found = f"Shown a training {who.item} and another, an outsider picks the training one"
        return f"{found} {auc.worded('.0%')} of the time; guessing gives 50%.{worst}"
    return (
        f"Over all the training {who.item}s, the attack was not shown to do better than guessing: its AUC is "
        f"{auc.worded('.3f')}, where guessing gives 0.5.{worst}"
    )


def faint_trace(found: Erasure, item: str) -> str:
    assert found.trace is not None
    return (
        f"The {found.items:,} erased {item}s show a faint trace (p = {found.p_value:.2g}), "
        f"{found.trace.worded('.0%')} of what training on them leaves. "
        "A few of them left in would explain that, "
        "and so would a retraining that differs a little from the declared one."
    )


def edge_leak(found: Edges) -> str:
    assert found.auc is not None
    which = f" That is of {found.relation}, the worst of these relations: {'; '.join(found.relations)}." * (
        len(found.relations) > 1
    )
    which = which or f" That is of the relation {found.relation}." * bool(found.relation)
    if found.auc.low <= 0.5:
        return (
            "The outputs were not shown to give away which true edges are in the graph: the AUC is "
            f"{found.auc.worded('.3f')}, where guessing gives 0.5.{which}"
        )
    return (
        "The outputs give away edges. Shown one that is in the graph and a true one that was withheld, an "
        f"outsider picks the first {found.auc.worded('.0%')} of the time; guessing gives 50%.{which}"
    )
