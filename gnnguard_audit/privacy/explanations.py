"""Why some members are memorized. None of this passes or fails."""

from typing import Literal

import numpy as np
from scipy import stats

from gnnguard_audit.case.case import Case
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.findings.privacy import Alignment, Explanations, Separation
from gnnguard_audit.privacy import roc
from gnnguard_audit.privacy.alignment import SAMPLE, alignments
from gnnguard_audit.privacy.classes import SMALLEST_GROUP
from gnnguard_audit.privacy.design import Choice, Design
from gnnguard_audit.privacy.references import ReferenceRuns

LDS = "label disagreement"
CHEAP_KERNEL_EDGES = 100_000
SIGNIFICANT = 0.01


def explain(
    case: Case,
    design: Design,
    references: ReferenceRuns | None,
    memorized: np.ndarray | None,
    disagreement: np.ndarray,
    kernels: bool | None,
) -> Explanations:
    cohort, notes = design.cohort(case.pool.dataset), []
    traits = {name: trait.numpy() for name, trait in cohort.traits.items() if name != "class"}
    if classes := len(disagreement) > 0:
        traits[LDS] = disagreement
    else:
        notes.append(
            "Homophily, label disagreement and the kernel alignments need one class for each node or graph."
        )
    tests = []
    if memorized is not None:
        member = cohort.member.numpy()
        tests = [separation(name, values[member], memorized[member]) for name, values in traits.items()]
        if not any(tests):
            notes.append(f"Comparing memorized members with the others needs {SMALLEST_GROUP} of each.")
    curve: tuple[Alignment, ...] = ()
    if classes:
        model = references.model(Choice(design, "twin", 0)) if references else case.target.existing
        if kernels is False or (kernels is None and cohort.dataset.graph.edges > CHEAP_KERNEL_EDGES):
            notes.append("The kernel alignments were left out. `kernels = true` adds them.")
        elif model is None:
            notes.append("The kernel alignments need the target's weights or its recipe.")
        else:
            try:
                curve = alignments(case.pool, design, model)
            except AuditError as error:
                notes.append(f"The kernel alignments could not be measured: {error.cause}.")
    return Explanations(
        homophily=cohort.membership.homophily(cohort.dataset),
        label_disagreement=float(np.nanmean(disagreement)) if classes else None,
        separations=tuple(test for test in tests if test),
        alignments=curve,
        kernel_items=min(SAMPLE, len(cohort.dataset.labelled)) if curve else 0,
        notes=tuple(notes),
    )


def separation(trait: str, values: np.ndarray, memorized: np.ndarray) -> Separation | None:
    known = ~np.isnan(values)
    values, memorized = values[known].astype(float).round(6), memorized[known]
    these, others = values[memorized], values[~memorized]
    if min(len(these), len(others)) < SMALLEST_GROUP:
        return None
    auc = roc.auc(values, memorized)
    p_value = float(stats.mannwhitneyu(these, others).pvalue) if np.ptp(values) else 1.0
    direction: Literal["higher", "lower"] = "higher" if auc.value > 0.5 else "lower"
    return Separation(
        trait=trait,
        memorized=len(these),
        others=len(others),
        mean_memorized=float(these.mean()),
        mean_others=float(others.mean()),
        auc=auc,
        p_value=p_value,
        direction=direction if p_value < SIGNIFICANT else "none",
    )
