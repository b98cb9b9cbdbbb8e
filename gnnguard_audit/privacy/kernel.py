"""The empirical neural tangent kernel of any model: J Jᵀ, where J is the Jacobian of its summed logits."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gnnguard_audit.errors import AuditError
from gnnguard_audit.models.builtin.matrix import SparseMatrix
from gnnguard_audit.models.builtin.network import Network
from gnnguard_audit.models.builtin.sparse import SPARSE_SHARE
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.query import Query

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
    jacobian = outputs.new_zeros(len(outputs), sum(sizes))
    for row, pick in zip(jacobian, torch.eye(len(outputs), device=outputs.device), strict=True):
        gradients = torch.autograd.grad(outputs, parameters, pick, retain_graph=True, allow_unused=True)
        for part, gradient in zip(row.split(sizes), gradients, strict=True):
            if gradient is not None:
                # The order of a weight's entries does not matter to the product, so none is transposed.
                dense = gradient.to_dense()
                part.copy_((dense.T if dense.dim() == 2 and dense.T.is_contiguous() else dense).flatten())
    return jacobian @ jacobian.T


def _logits(model: ModuleModel, query: Query) -> Tensor:
    """The sum of log-probabilities is another quantity, so a model that ends in a softmax runs without it."""
    if isinstance(model.module, Network):
        return model.forward(query)
    space = model.dataset.space
    with _SparseBackward() as seen:
        output = model.forward(query)
    if (kind := space.output_of(output.detach())) == "logits":
        return output
    with _SparseBackward(skip=seen.squashes):
        before = model.forward(query)
    soft = [space.soft(space.logits(before, "logits")), space.soft(space.logits(output, kind))]
    if torch.allclose(soft[0], soft[1], atol=1e-3):
        return before
    if output.shape[1] == 1 and not seen.squashes:  # one small logit looks like a probability
        return output
    raise AuditError(model.where, "its logits cannot be had from its answers", "Set `kernels = false`.")


class _SparseBackward(TorchFunctionMode):
    """Runs a module as it is written, but records the same gradients in forms that are faster to repeat.

    Products with sparse features, and the gathers and scatters of message passing, become sparse products.
    """

    def __init__(self, skip: int = 0) -> None:
        super().__init__()
        self.skip, self.squashes = skip, 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in SQUASHES and args:
            self.squashes += 1
            if self.squashes == self.skip:
                return args[0]
        if func is F.linear and not kwargs and _plain(args[0]) and not args[0].requires_grad:
            x, weight, bias = (*args, None)[:3]
            if x.count_nonzero() < SPARSE_SHARE * x.numel():
                product = SparseMatrix([sparse.csr_array(x.cpu().numpy())], x.shape, x.device) @ weight.T
                return product if bias is None else product + bias
        if name == "index_select" and len(args) == 3 and _rows(args[0], args[1]) and len(args[2]):
            return _selector(args[2], len(args[0])) @ args[0]
        if name == "scatter_add_" and len(args) == 4 and _rows(args[3], args[1]) and args[2].stride(1) == 0:
            total, _, index, messages = args
            if index.shape == messages.shape and total.shape[1] == messages.shape[1]:
                return total.index_add_(0, index[:, 0].contiguous(), messages)
        return func(*args, **(kwargs or {}))


def _plain(x: Tensor) -> bool:
    return x.dim() == 2 and x.layout == torch.strided and x.dtype == torch.float32


def _rows(x: Tensor, dim: int) -> bool:
    return _plain(x) and x.requires_grad and dim in (0, -2)


def _selector(index: Tensor, rows: int) -> SparseMatrix:
    count = len(index)
    block = sparse.csr_array((np.ones(count), index.cpu().numpy(), np.arange(count + 1)), shape=(count, rows))
    return SparseMatrix([block], (count, rows), index.device)
