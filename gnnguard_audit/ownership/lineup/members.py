"""What is recorded of a member of the line-up, beside its answers to the probes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.query import Query
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.ownership.lineup.embeddings import MOST_HIDDEN, orthonormal, thinned_rows
from gnnguard_audit.pool.ask import Ask, queries_of
from gnnguard_audit.tasks.probes import LINEAR, LINEAR_ROWS, MAIN

HIDDEN, NORMS, SKETCH = "hidden", "norms", "sketch"
LAYER = "layer"  # the last hidden layer on the real data, as a suspect's embeddings would be
TEACHER = "teacher"  # of a background model: the place among them of the one that it is a student of, or -1
SKETCHED = 1024


@dataclass(frozen=True)
class ExamineMember(Ask):
    """With the answers, a model's last hidden layer and the norms and a sample of its weights."""

    def answers(self, model: ModuleModel) -> Tensors:
        answers, weights = super().answers(model), list(model.module.parameters())
        answers[NORMS] = torch.tensor([float(w.norm(p)) for w in weights for p in (1, 2)])
        answers[SKETCH] = sketch_of(weights)
        linear = queries_of(self.questions, model.dataset).get(LINEAR)
        if linear is not None and not len(linear.items) % LINEAR_ROWS:
            hidden = _last_hidden(model, linear, {LINEAR_ROWS})
            answers |= {} if hidden is None else {HIDDEN: orthonormal(hidden)}
        return answers


@dataclass(frozen=True)
class Embed(Ask):
    """What a model would answer on the real data if it gave its last hidden layer."""

    sent: tuple[int, ...]  # the items that a suspect is asked
    thinned: bool

    def answers(self, model: ModuleModel) -> Tensors:
        query, level = queries_of(self.questions, model.dataset)[MAIN], model.dataset.level
        if (hidden := _last_hidden(model, query, level.layer_rows(query))) is None:
            return {}
        layer = level.layer_of_items(query, hidden)[list(self.sent), :MOST_HIDDEN].nan_to_num(0, 0, 0)
        layer = thinned_rows(layer) if self.thinned else layer
        return {LAYER: (layer / layer.abs().max().clamp(min=1e-30)).half()}


def sketch_of(weights: Iterable[Tensor]) -> Tensor:
    """A sample of each matrix, at the same places in every model."""
    samples = [w.flatten()[:: 1 + w.numel() // SKETCHED].float().cpu() for w in weights if w.dim() == 2]
    return torch.cat([torch.zeros(1), *(F.normalize(sample, dim=0) for sample in samples)])


class _Inputs(TorchFunctionMode):
    """Keeps the last input of a linear layer that `wanted` accepts."""

    def __init__(self, wanted: Callable[[Tensor], bool]) -> None:
        super().__init__()
        self.wanted = wanted
        self.last: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and args and args[0].dim() == 2 and self.wanted(args[0]):
            self.last = args[0]
        return func(*args, **(kwargs or {}))


def _last_hidden(model: ModuleModel, query: Query, rows: set[int]) -> Tensor | None:
    """The last layer that has one of these numbers of rows, and is wider than the answers."""
    with _Inputs(lambda h: len(h) in rows and h.shape[1] > model.dataset.head.width) as inputs:
        # The fast path fuses a built-in network's layers.
        ModuleModel(model.module, model.dataset, model.where, model.device, plain=True).ask(query)
    if inputs.last is None or torch.equal(hidden := inputs.last.float().cpu(), query.features.float()):
        return None
    return hidden
