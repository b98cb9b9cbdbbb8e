"""Finding a model's weights in a checkpoint, under the names that the model has today."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.model import Tensors

USUAL = ("", "state_dict", "model_state_dict", "model", "model_state", "net")
WRAPPERS = ("module", "_orig_mod")  # DataParallel's and torch.compile's
NOT_THE_MODEL = ("loss", "criterion", "metric")  # what a Lightning module holds beside it
DEPTH = 3
# A name's ending in today's PyG, and its endings in earlier ones.
EARLIER = {
    "lin.weight": ("lin_src.weight", "lin_dst.weight", "lin_l.weight", "lin_r.weight", "weight"),
    "att_src": ("att_l",),
    "att_dst": ("att_r",),
    **{
        f"{new}.{part}": (f"{old}.{part}",)
        for pair in (("lin_l", "lin_rel"), ("lin_r", "lin_root"))
        for new, old in (pair, pair[::-1])
        for part in ("weight", "bias")
    },
}


def state_dicts(saved: Any, key: str = "", depth: int = 0) -> Iterator[tuple[str, Tensors]]:
    """Each table of named tensors in a checkpoint, with its key."""
    if isinstance(saved, nn.Module):
        saved = saved.state_dict()
    if isinstance(saved, list | tuple):
        packed = key.endswith("_packed_params")
        saved = (
            {str(place): part for place, part in enumerate(saved[:8])}
            if packed
            else dict(enumerate(saved[:8]))
        )
    if not isinstance(saved, Mapping) or depth > DEPTH:
        return
    if tensors := {k: v.detach() for k, v in saved.items() if isinstance(k, str) and isinstance(v, Tensor)}:
        yield key, tensors
    for name, value in saved.items():
        if "optim" not in str(name):
            yield from state_dicts(value, f"{key}.{name}" if key else str(name), depth + 1)


def comparable_weights(saved: Any) -> Tensors:
    """All the real numbers of a module or a checkpoint, as dense tensors. A quantised layer packs its own in
    a tuple."""
    return {
        f"{key}.{name}" if key else name: (t.dequantize() if t.is_quantized else t.to_dense()).to(
            "cpu", copy=True
        )
        for key, tensors in state_dicts(saved)
        for name, t in tensors.items()
        if (t.is_quantized or t.is_floating_point()) and not nn.parameter.is_lazy(t)
    }


def weights_for(saved: Any, state: Mapping[str, Any], where: object) -> Tensors:
    """The checkpoint's weights under the names of a model's `state`, which keeps its variables. Where none
    fit, the nearest, for the loader to describe."""
    names = state.keys()
    found = {key: _with_tied(_renamed(tensors, names), state) for key, tensors in state_dicts(saved)}
    if not found:
        raise AuditError(where, "it holds no weights", "Save `model.state_dict()`.")
    fitting = [key for key, weights in found.items() if weights.keys() == set(names)]
    fitting = [key for key in USUAL if key in fitting][:1] or fitting
    if len(fitting) > 1:
        cause = f"it holds several sets of weights that fit: {', '.join(fitting)}"
        raise AuditError(where, cause, "Save the one to audit in a file of its own.")
    return found[fitting[0]] if fitting else max(found.values(), key=lambda w: len(w.keys() & set(names)))


def _with_tied(weights: Tensors, state: Mapping[str, Any]) -> Tensors:
    """safetensors saves a tensor that the model has under several names only once."""
    saved = {_memory(state[name]): tensor for name, tensor in weights.items() if name in state}
    absent = {name: _memory(own) for name, own in state.items() if name not in weights}
    return weights | {name: saved[place] for name, place in absent.items() if place in saved}


def _memory(value: Any) -> object:
    dense = isinstance(value, Tensor) and not nn.parameter.is_lazy(value) and value.layout == torch.strided
    return (value.data_ptr(), value.shape, value.stride()) if dense and value.numel() else id(value)


def _renamed(tensors: Tensors, names: Collection[str]) -> Tensors:
    if tensors.keys() == set(names):
        return tensors
    have = {_unwrapped(name): tensor for name, tensor in tensors.items()}
    wanted = {_unwrapped(name): name for name in names}
    for name in [n.removesuffix("_orig") for n in have if n.endswith("_orig") and n not in wanted]:
        if f"{name}_mask" in have:  # pruned by torch.nn.utils.prune, and not made permanent
            have[name] = have.pop(f"{name}_orig") * have.pop(f"{name}_mask")
    have = {
        name: tensor
        for name, tensor in have.items()
        if name in wanted or not any(word in name.partition(".")[0] for word in NOT_THE_MODEL)
    }
    # Either side may sit inside a wrapper, such as Lightning's `model.`. Only a prefix of every name is
    # dropped, so that no part of the saved model can be left out unnoticed.
    attempts = [_updated(h, w) for h in _unprefixed(have) for w in _unprefixed(wanted)]
    return max(attempts, key=lambda weights: len(weights.keys() & set(names)))


def _unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in WRAPPERS)


def _unprefixed(table: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield table
    for _ in range(DEPTH):
        if len({name.partition(".")[0] for name in table}) != 1 or not all("." in name for name in table):
            return
        table = {name.partition(".")[2]: value for name, value in table.items()}
        yield table


def _updated(have: Tensors, wanted: dict[str, str]) -> Tensors:
    have = dict(have)
    for name in wanted.keys() - have.keys():
        for ending, earlier in EARLIER.items():
            layer = name.removesuffix(ending)
            old = [layer + e for e in earlier if layer + e in have and layer + e not in wanted]
            # GATConv once saved one tensor under two names. Two different ones are another layer.
            if layer != name and old and all(have[o].equal(have[old[0]]) for o in old):
                tensor, *_ = [have.pop(o) for o in old]
                # GCNConv kept its own matrix as [inputs, outputs].
                have[name] = tensor.transpose(0, -1) if old[0] == f"{layer}weight" else tensor
    return {wanted.get(name, name): tensor for name, tensor in have.items()}
