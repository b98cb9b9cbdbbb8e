"""The empirical neural tangent kernel of any model: J Jᵀ, where J is the Jacobian of its summed logits."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.query import Query
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.networks.network import Network

MOST_JACOBIAN_VALUES = 500_000_000
SQUASHES = ("log_softmax", "softmax", "sigmoid")


def tangent_kernel(model: ModuleModel, query: Query) -> Tensor:
    """[items, items], exact. One forward pass is shared by a backward pass for each item."""
    parameters = [parameter for parameter in model.module.parameters() if parameter.requires_grad]
    sizes = [parameter.numel() for parameter in parameters]
    if len(query.items) * sum(sizes) > MOST_JACOBIAN_VALUES:
        cause = f"the Jacobian of {sum(sizes):,} weights does not fit in memory"
        raise AuditError(model.where, cause, "Set `kernels = false`.")
    with torch.enable_grad():
        outputs = _logits(model, query).sum(1)
    if not outputs.requires_grad:
        raise AuditError(model.where, "its answers have no gradient", "Set `kernels = false`.")
    jacobian = outputs.new_empty(len(outputs), sum(sizes))
    for row, pick in zip(jacobian, torch.eye(len(outputs), device=outputs.device), strict=True):
        gradients = torch.autograd.grad(outputs, parameters, pick, retain_graph=True, materialize_grads=True)
        torch.cat([gradient.to_dense().flatten() for gradient in gradients], out=row)
    return jacobian @ jacobian.T


def _logits(model: ModuleModel, query: Query) -> Tensor:
    """The sum of log-probabilities is another quantity, so a model that ends in a softmax runs without it."""
    if isinstance(model.module, Network):
        return model.forward(query)
    head = model.dataset.head
    with _Squashes() as seen:
        output = model.forward(query)
    if (kind := head.output_of(output.detach())) == "logits":
        return output
    with _Squashes(skip=seen.squashes):
        before = model.forward(query)
    soft = [head.soft(head.logits(before, "logits")), head.soft(head.logits(output, kind))]
    if torch.allclose(soft[0], soft[1], atol=1e-3):
        return before
    if output.shape[1] == 1 and not seen.squashes:  # one small logit looks like a probability
        return output
    raise AuditError(model.where, "its logits cannot be had from its answers", "Set `kernels = false`.")


class _Squashes(TorchFunctionMode):
    """Counts a module's calls of softmax and sigmoid, and leaves out the `skip`-th."""

    def __init__(self, skip: int = 0) -> None:
        super().__init__()
        self.skip, self.squashes = skip, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in SQUASHES and args:
            self.squashes += 1
            if self.squashes == self.skip:
                return args[0]
        return func(*args, **(kwargs or {}))
