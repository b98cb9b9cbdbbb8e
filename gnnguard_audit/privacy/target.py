"""What the target answers about the candidates."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch

from gnnguard_audit.case import Target
from gnnguard_audit.errors import AuditError
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.pool.workers import reproducible
from gnnguard_audit.privacy.design import WITH_EDGES, WITHOUT_EDGES, Cohort
from gnnguard_audit.query import Query


@dataclass(frozen=True)
class TargetAnswers:
    confidence: dict[str, np.ndarray]  # [candidates], for each view that the target can answer
    correct: np.ndarray
    labels_only: bool


def examine_target(target: Target, cohort: Cohort) -> TargetAnswers:
    space, model = cohort.dataset.space, target.model

    def answer(query: Query) -> torch.Tensor:
        if target.given and isinstance(model, ModuleModel):  # as the reference models are read
            return model.logits(query).cpu()
        try:
            return space.logits(model.ask(query), output)
        except ValueError as error:
            raise AuditError("the target", str(error), "A privacy audit needs its predictions.") from error

    def logits(view: str) -> torch.Tensor:
        values = torch.cat([answer(query) for query in cohort.queries[view]])
        if not values.isfinite().all():
            raise AuditError("the target", "its answers are not finite numbers", "Check its weights.")
        return values

    with reproducible(), torch.no_grad():
        output = (
            cohort.dataset.own_output or target.output or space.output_of(model.ask(cohort.dataset.graph))
        )
        views = {WITH_EDGES: logits(WITH_EDGES)}
        with suppress(AuditError):  # the report says so if it cannot take a graph without edges
            views[WITHOUT_EDGES] = logits(WITHOUT_EDGES)
        confidence = {view: cohort.confidence(values).numpy() for view, values in views.items()}
    return TargetAnswers(
        confidence, (space.hard(views[WITH_EDGES]) == cohort.labels.y).numpy(), output == "labels"
    )
