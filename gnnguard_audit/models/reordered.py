"""A suspect that takes the feature columns in another order."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gnnguard_audit.core.model import Model, Tensors
from gnnguard_audit.core.query import Query


@dataclass(frozen=True)
class Reordered:
    model: Model
    order: Sequence[int]  # the data's column for each of the model's

    def ask(self, query: Query) -> Tensor:
        return self.model.ask(query.with_tensors(x=query.tensors()["x"][:, list(self.order)]))


def with_columns_restored(weights: Tensors, order: Sequence[int]) -> Tensors:
    """The weights, and a copy in the data's order of each matrix that may read the features. A hidden layer
    can be as wide as they are, so the originals stay."""
    back = torch.tensor(order).argsort()
    return weights | {
        f"{name} restored {axis}": tensor.index_select(axis, back)
        for name, tensor in weights.items()
        for axis, size in enumerate(tensor.shape)
        if size == len(order) and tensor.dim() > 1
    }
