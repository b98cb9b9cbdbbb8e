"""What is recorded of a member of the line-up, beside its answers to the probes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.query import Query
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.models.onnx.recovery import recovered
from gnnguard_audit.pool.ask import Ask, queries_of
from gnnguard_audit.tasks.probes import LINEAR, LINEAR_ROWS

HIDDEN, NORMS, SKETCH = "hidden", "norms", "sketch"
MOST_HIDDEN, SKETCHED = 256, 1024


@dataclass(frozen=True)
class ExamineMember(Ask):
    """With the answers, a model's last hidden layer and the norms and a sample of its weights."""

    def answers(self, model: ModuleModel) -> Tensors:
        answers, weights = super().answers(model), list(model.module.parameters())
        answers[NORMS] = torch.tensor([float(w.norm(p)) for w in weights for p in (1, 2)])
        answers[SKETCH] = sketch_of(weights)
        linear = queries_of(self.questions, model.dataset).get(LINEAR)
        if linear is not None and (hidden := _last_hidden(model, linear)) is not None:
            answers[HIDDEN] = hidden
        return answers


def sketch_of(weights: Iterable[Tensor]) -> Tensor:
    """A sample of each matrix, at the same places in every model."""
    samples = [w.flatten()[:: 1 + w.numel() // SKETCHED].float().cpu() for w in weights if w.dim() == 2]
    return torch.cat([torch.zeros(1), *(F.normalize(sample, dim=0) for sample in samples)])


def suspect_sketch(weights: Tensors, module: nn.Module) -> Tensor | None:
    """As a member's, with zeros for each matrix that the suspect lacks. None if it has none of them.

    They are matched by their names and shapes alone, so the module's own values have no say.
    """
    blank = {name: torch.zeros(weight.shape) for name, weight in module.named_parameters()}
    found = recovered({f":{name.rpartition(':')[2]}": w for name, w in weights.items()}, blank) or blank
    sketch = sketch_of(
        found[name] if found[name].shape == zeros.shape else zeros for name, zeros in blank.items()
    )
    return sketch.nan_to_num() if sketch.nan_to_num().any() else None


class _Inputs(TorchFunctionMode):
    """Watches what each linear layer is given."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and args and args[0].dim() == 2 and len(args[0]) == LINEAR_ROWS:
            self.seen.append(args[0])
        return func(*args, **(kwargs or {}))


def _last_hidden(model: ModuleModel, query: Query) -> Tensor | None:
    """An orthonormal basis, [rows, width], of the last layer that is wider than the answers."""
    with _Inputs() as inputs:
        # The fast path fuses a built-in network's layers.
        ModuleModel(model.module, model.dataset, model.where, model.device, plain=True).ask(query)
    wide = [h for h in inputs.seen if h.shape[1] > model.dataset.head.width]
    if (
        len(query.items) % LINEAR_ROWS
        or not wide
        or torch.equal(wide[-1].float().cpu(), query.features.float())
    ):
        return None
    return orthonormal(wide[-1].float().cpu())


def orthonormal(values: Tensor) -> Tensor:
    """A basis of the centred columns' strongest directions, with zero columns where they span fewer."""
    centred = (values - values.mean(0)).nan_to_num(0, 0, 0).double()
    strengths, directions = (t[..., -MOST_HIDDEN:] for t in torch.linalg.eigh(centred.T @ centred))
    scale = torch.where(strengths > 1e-8 * strengths[-1], strengths.clamp(min=1e-300).rsqrt(), 0)
    return (centred @ (directions * scale)).float()
