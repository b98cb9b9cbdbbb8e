"""What is kept of a model's whole answers about the candidates."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gnnguard_audit.core.hashing import generator
from gnnguard_audit.privacy.design import Cohort

# A pool's whole logits on a large graph fill the memory, so wider ones are projected on fewer columns.
MOST_COLUMNS, MOST_VALUES = 16, 400_000


@dataclass(frozen=True)
class Outputs:
    """Arrays are [models, candidates, columns]."""

    logits: np.ndarray
    residuals: np.ndarray  # the label less the answer, which is the way that training on it pulls the logits

    def __getitem__(self, models: np.ndarray | slice) -> Outputs:
        return Outputs(self.logits[models], self.residuals[models])

    @staticmethod
    def of(packed: np.ndarray) -> Outputs:
        """From the `pack` of each model."""
        return Outputs(packed[:, 0], packed[:, 1])


def pack(cohort: Cohort, logits: Tensor) -> Tensor:
    """[2, candidates, columns]: one model's logits and residuals."""
    head = cohort.dataset.head
    return packed(logits, head.targets(cohort.labels.y) - head.soft(logits))


def packed(logits: Tensor, residuals: Tensor) -> Tensor:
    columns = min(MOST_COLUMNS, max(1, MOST_VALUES // len(logits)))
    both = torch.stack([logits, residuals]).float().nan_to_num()
    if both.shape[2] <= columns:
        return both
    return both @ torch.linalg.qr(torch.randn(both.shape[2], columns, generator=generator("columns"))).Q
