"""What the target answers about the candidates."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import torch

from gnnguard_audit.case.case import Case
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.pool.workers import reproducible
from gnnguard_audit.privacy.design import WITH_EDGES, WITHOUT_EDGES, Cohort
from gnnguard_audit.privacy.outputs import Outputs, pack


@dataclass(frozen=True)
class TargetAnswers:
    confidence: dict[str, np.ndarray]  # [candidates], for each view that the target can answer
    correct: np.ndarray
    labels_only: bool
    outputs: dict[str, Outputs] = field(default_factory=dict)  # by view, as of a pool of one model


def examine_target(case: Case, cohort: Cohort) -> TargetAnswers:
    def logits(view: str) -> torch.Tensor:
        values = cohort.logits(case.target_logits, view)
        if not values.isfinite().all():
            raise AuditError("the target", "its answers are not finite numbers", "Check its weights.")
        return values

    with reproducible():
        views = {WITH_EDGES: logits(WITH_EDGES)}
        with suppress(AuditError):  # the report says so if it cannot take a graph without edges
            views[WITHOUT_EDGES] = logits(WITHOUT_EDGES)
        return answers_of(cohort, views, case.target_output == "labels")


def answers_of(cohort: Cohort, logits: dict[str, torch.Tensor], labels_only: bool = False) -> TargetAnswers:
    """From a model's logits in each view. The first view says whether an answer is correct."""
    confidence = {view: cohort.confidence(values).numpy() for view, values in logits.items()}
    outputs = {view: Outputs.of(pack(cohort, values)[None].numpy()) for view, values in logits.items()}
    correct = cohort.dataset.head.correct(next(iter(logits.values())), cohort.labels.y)
    return TargetAnswers(confidence, correct.numpy(), labels_only, outputs)
