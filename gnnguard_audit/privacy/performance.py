"""How well a recipe does its task, when it trains on the target's own training set."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.sampling import within_reach
from gnnguard_audit.pool.ask import Ask
from gnnguard_audit.privacy.conditions import TWINS
from gnnguard_audit.privacy.design import Choice, Design
from gnnguard_audit.privacy.references import ReferenceRuns


@dataclass(frozen=True)
class TestSplit:
    design: Design

    def queries(self, dataset: Dataset) -> Mapping[str, Query]:
        return {"test": within_reach(self.design.cohort(dataset).graph.asking(dataset.held_out.items))}


def performance(references: ReferenceRuns) -> np.ndarray:
    """The task's metric on the test split, for each of a few twins."""
    design, dataset = references.design, references.pool.dataset
    jobs = [Ask(references.model(Choice(design, "twin", i)), TestSplit(design)) for i in range(TWINS)]
    answers = references.pool.stream(jobs, "Measuring accuracy")
    return np.array([dataset.head.score(answer["test"], dataset.held_out.y) for answer in answers])
