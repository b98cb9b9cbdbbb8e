"""Rounded answers in few bytes. Nothing is lost here: decoding gives the very same values."""

import math
import zlib

import numpy as np
import torch
from torch import Tensor

from gnnguard_audit.core.model import Tensors
from gnnguard_audit.evidence.prediction import LARGEST, residuals, restored

# The bound on decompression. A shorter stream is padded, so that an honest one always keeps to it.
VALUES_A_BYTE = 8
FEWEST_VALUES = 1024  # fewer are not worth coding
MANTISSA, BYTES = 24, 4


def encoded(tensor: Tensor) -> Tensors | None:
    """None unless each model's values, on one or two axes, are multiples of one step, and this saves room."""
    codable = tensor.dim() in (2, 3) and tensor.dtype == torch.float32 and tensor.numel() >= FEWEST_VALUES
    if not (codable and tensor.isfinite().all()) or tensor[tensor == 0].signbit().any():
        return None
    steps = torch.tensor([_step(model) for model in tensor], dtype=torch.float64)
    multiples = tensor.flatten(1).double() / steps[:, None]
    if multiples.abs().max() >= LARGEST:
        return None
    left, by_model = residuals(multiples)
    if left.abs().max() >= LARGEST:
        return None
    left, by_column = residuals(left.view(-1, math.prod(tensor.shape[2:])).T)
    if left.abs().max() >= LARGEST:
        return None
    parts = {
        "shape": torch.tensor(tensor.shape),
        "steps": steps,
        "models": by_model,
        "columns": by_column,
        "stream": _deflated(left),
    }
    return parts if sum(part.nbytes for part in parts.values()) < tensor.nbytes else None


def decoded(parts: Tensors) -> Tensor:
    """Raises an error for parts that `encoded` cannot have made, before it takes memory for them."""
    shape = parts["shape"][:3].tolist()
    models, width = shape[0], math.prod(shape[2:])
    if min(shape) < 1 or math.prod(shape) > VALUES_A_BYTE * parts["stream"].nbytes:
        raise ValueError(f"it claims the shape {shape} for {parts['stream'].nbytes:,} bytes")
    left = restored(_inflated(parts["stream"], math.prod(shape)).view(width, -1), parts["columns"])
    multiples = restored(left.T.reshape(models, -1), parts["models"])
    return (multiples * parts["steps"].view(models, 1)).float().view(shape)


def _step(values: Tensor) -> float:
    """The greatest number of which all are multiples or, if that is absurdly small, one as small."""
    largest = float(values.abs().max())
    unit = 2.0 ** (math.frexp(largest)[1] - 2 * MANTISSA)
    multiples = values.flatten().double() / unit
    if (multiples != multiples.round()).any():
        return unit
    return unit * int(np.gcd.reduce(multiples.long().numpy())) or 1.0


def _deflated(numbers: Tensor) -> Tensor:
    """Signs go to the lowest bit, and then all first bytes come first. The later ones are mostly zero."""
    signed = numbers.flatten().numpy().astype("<i4")
    planes = ((signed << 1) ^ (signed >> 31)).view(np.uint8).reshape(-1, BYTES).T
    packer = zlib.compressobj(strategy=zlib.Z_RLE)
    stream = packer.compress(planes.tobytes()) + packer.flush()
    padded = stream.ljust(math.ceil(len(signed) / VALUES_A_BYTE), b"\0")
    return torch.frombuffer(bytearray(padded), dtype=torch.uint8)


def _inflated(stream: Tensor, count: int) -> Tensor:
    content = zlib.decompressobj().decompress(stream.numpy().tobytes(), BYTES * count + 1)
    if len(content) != BYTES * count:
        raise ValueError("its stream does not hold as many values as it claims")
    folded = np.frombuffer(content, np.uint8).reshape(BYTES, count).T.copy().view("<i4")[:, 0]
    return torch.from_numpy(((folded >> 1) ^ -(folded & 1)).astype(np.float64))
