"""A group of tensors as bytes. Their order matters and safetensors keeps none, so names are numbered."""

import math

import safetensors.torch
import torch

from gnnguard_audit.core.model import Tensors
from gnnguard_audit.evidence.coding import decoded, encoded

# The file's size bounds every other tensor, but an empty one can claim any shape.
LARGEST_EMPTY = 10**8


def packed(tensors: Tensors) -> bytes:
    """A tensor is named `<place>:<name>`, and each part of a coded one `<place>.<part>:<name>`."""
    named: Tensors = {}
    for place, (name, tensor) in enumerate(tensors.items()):
        own = tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        if parts := encoded(own):
            named |= {f"{place:06}.{part}:{name}": value.contiguous() for part, value in parts.items()}
        else:
            named[f"{place:06}:{name}"] = own
    return safetensors.torch.save(named)


def unpacked(content: bytes) -> Tensors:
    parts: dict[str, Tensors] = {}
    for key, tensor in sorted(safetensors.torch.load(content).items()):
        if not tensor.numel() and math.prod(filter(None, tensor.shape)) > LARGEST_EMPTY:
            raise ValueError(f"{key} is empty, with the absurd shape {list(tensor.shape)}")
        place, _, name = key.partition(":")
        parts.setdefault(name, {})[place.partition(".")[2]] = tensor
    return {name: own[""] if "" in own else decoded(own) for name, own in parts.items()}
