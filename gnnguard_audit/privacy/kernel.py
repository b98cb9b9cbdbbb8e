"""The empirical neural tangent kernel of any model: J Jᵀ, where J is the Jacobian of its summed logits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from gnnguard_audit.errors import AuditError
from gnnguard_audit.models.builtin.matrix import SPARSE_SHARE, SparseMatrix
from gnnguard_audit.models.builtin.network import Network
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.query import Query

MOST_JACOBIAN_VALUES = 500_000_000
BLOCK = 64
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
        dense = [gradient.to_dense() for gradient in gradients]
        # The order of a weight's entries does not matter to the product, so each is read as it is stored.
        torch.cat([(g.T if g.dim() == 2 and g.T.is_contiguous() else g).flatten() for g in dense], out=row)
    # It is symmetric, so little more than its lower half is multiplied out.
    kernel = jacobian.new_zeros(len(outputs), len(outputs))
    for start in range(0, len(outputs), BLOCK):
        kernel[start : start + BLOCK, : start + BLOCK] = (
            jacobian[start : start + BLOCK] @ jacobian[: start + BLOCK].T
        )
    return kernel.tril() + kernel.tril(-1).T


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


@dataclass(frozen=True)
class _Messages:
    """A tensor that is known to be `weights * nodes[sources]`, for as long as neither is written to."""

    nodes: Tensor
    sources: Tensor
    weights: Tensor
    versions: tuple[int, int]


class _SparseBackward(TorchFunctionMode):
    """Runs a module as it is written, but records its gradients in forms that are faster to repeat.

    A product with sparse features becomes a sparse product, and so does message passing's gather, scale
    and scatter. Whatever is not recognised runs as it is. The `skip`-th softmax is left out.
    """

    def __init__(self, skip: int = 0) -> None:
        super().__init__()
        self.skip, self.squashes = skip, 0
        self.known = WeakTensorKeyDictionary()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in SQUASHES and args:
            self.squashes += 1
            if self.squashes == self.skip:
                return args[0]
        if kwargs:
            return func(*args, **kwargs)
        if func is F.linear and _constant(x := args[0]) and x.count_nonzero() < SPARSE_SHARE * x.numel():
            flat = np.flatnonzero((values := x.cpu().numpy().ravel()) != 0)
            product = (
                _matrix(sparse.coo_array((values[flat], divmod(flat, x.shape[1])), x.shape), x.device)
                @ args[1].T
            )
            return product if len(args) < 3 or args[2] is None else product + args[2]
        if name == "scatter_add_" and (messages := self._messages(args[3])):
            total, dim, index, _ = args
            if (
                dim in (0, -2)
                and index.stride(1) == 0
                and index.shape == args[3].shape == (len(index), total.shape[1])
            ):
                weights, rows, columns = (
                    t.cpu().numpy() for t in (messages.weights, index[:, 0], messages.sources)
                )
                entries = sparse.coo_array(
                    (weights, (rows, columns)), shape=(len(total), len(messages.nodes))
                )
                return total.add_(_matrix(entries, total.device) @ messages.nodes)
        result = func(*args)
        if name == "index_select" and _plain(args[0]) and args[1] in (0, -2) and args[2].dim() == 1:
            versions = (result._version, args[0]._version)
            self.known[result] = _Messages(args[0], args[2].clone(), result.new_ones(len(result)), versions)
        elif name in ("mul", "__mul__", "__rmul__"):
            for values, scale in (args, args[::-1]):
                if (
                    (messages := self._messages(values))
                    and _constant(scale)
                    and scale.shape == (len(values), 1)
                ):
                    versions = (result._version, messages.nodes._version)
                    self.known[result] = replace(
                        messages, weights=messages.weights * scale[:, 0], versions=versions
                    )
        return result

    def _messages(self, tensor: Any) -> _Messages | None:
        found = self.known.get(tensor) if _plain(tensor) else None
        return found if found and found.versions == (tensor._version, found.nodes._version) else None


def _plain(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dim() == 2 and x.layout == torch.strided and x.dtype == torch.float32


def _constant(x: Any) -> bool:
    return _plain(x) and not x.requires_grad


def _matrix(entries: Any, device: torch.device) -> SparseMatrix:
    return SparseMatrix([sparse.csr_array(entries)], entries.shape, device)
