"""A PyTorch model's weights, from its export to ONNX."""

from collections.abc import Mapping

from torch import Tensor, nn

from gnnguard_audit.core.model import Tensors


def recovered(stored: Tensors, state: Mapping[str, Tensor]) -> Tensors | None:
    """A guess at a new model's `state` from a file's tensors, which only equal answers can confirm.

    An exporter keeps some names. The matrices that it has transposed lose theirs, and keep their order.
    """
    left = {key.partition(":")[2]: tensor for key, tensor in stored.items()}
    found = {}
    for name in sorted(state, key=len, reverse=True):
        if key := next((key for key in left if f".{key}".endswith(f".{name}")), None):
            found[name] = left.pop(key)
    for name, fresh in state.items():
        if name in found:
            continue
        if nn.parameter.is_lazy(fresh):
            return None
        options = {key: t.T for key, t in left.items() if t.dim() == fresh.dim() == 2}
        key = next((key for key, t in options.items() if t.shape == fresh.shape), None)
        # Counters, and constants such as GIN's `eps`, are not in the file.
        found[name] = fresh if key is None else options[key]
        left.pop(key or "", None)
    return {name: found[name].detach().contiguous() for name in state}
