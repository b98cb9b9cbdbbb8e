"""A group of tensors as bytes. Their order matters and safetensors keeps none, so names are numbered."""

import math

import safetensors.torch
import torch

from gnnguard_audit.core.model import Tensors

# The file's size bounds every other tensor, but an empty one can claim any shape.
LARGEST_EMPTY = 10**8


def packed(tensors: Tensors) -> bytes:
    return safetensors.torch.save(
        {
            f"{place:06}:{name}": tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
            for place, (name, tensor) in enumerate(tensors.items())
        }
    )


def unpacked(content: bytes) -> Tensors:
    tensors = safetensors.torch.load(content)
    for name, tensor in tensors.items():
        if not tensor.numel() and math.prod(filter(None, tensor.shape)) > LARGEST_EMPTY:
            raise ValueError(f"{name} is empty, with the absurd shape {list(tensor.shape)}")
    return {name.partition(":")[2]: tensors[name] for name in sorted(tensors)}
