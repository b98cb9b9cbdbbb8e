"""Content hashes, and the seeds derived from them."""

import dataclasses
import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any

import numpy as np
import torch

DENSE_VALUES = 1_000_000  # a larger sparse tensor is hashed by its entries


def digest(*values: Any) -> str:
    """SHA-256 of values by their content: the same in every process and on every machine.

    An object that has a string `digest` attribute stands for itself by it.
    """
    return _hash(values, {}).hex()


def derive_seed(*values: Any) -> int:
    """A 32-bit seed for one purpose. Hashed, so that it cannot repeat a seed that a person chose."""
    return int(digest(*values)[:8], 16)


def generator(*values: Any) -> torch.Generator:
    return torch.Generator().manual_seed(derive_seed(*values))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Torch's global CPU generator at a seed, and as it was afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def field_values(record: Any) -> list[Any]:
    return [(field.name, getattr(record, field.name)) for field in dataclasses.fields(record)]


def _hash(value: Any, seen: dict[int, tuple[Any, bytes]]) -> bytes:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bytes):
        return hashlib.sha256(hashlib.sha256(value).digest()).digest()
    if value is None or isinstance(value, str | int | float | PurePath):
        return hashlib.sha256(repr(value).encode()).digest()
    if id(value) in seen:
        return seen[id(value)][1]
    # Holding the value keeps its id from being reused; the empty hash ends a cycle.
    seen[id(value)] = (value, b"")
    hasher = hashlib.sha256()
    if torch.nn.parameter.is_lazy(value):
        hasher.update(b"lazy")
    elif isinstance(value, torch.Tensor) and value.layout != torch.strided and value.numel() > DENSE_VALUES:
        entries = value.detach().cpu().to_sparse_coo().coalesce()
        hasher.update(_hash((tuple(value.shape), entries.indices(), entries.values()), seen))
    elif isinstance(value, torch.Tensor):
        tensor = value.detach().cpu().to_dense().contiguous()
        hasher.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        # A single value counts as contiguous whatever its stride.
        flat = tensor.as_strided((tensor.numel(),), (1,))
        hasher.update(flat.view(torch.uint8).numpy().data if tensor.numel() else b"")
    elif isinstance(value, np.ndarray) and value.dtype != object:
        hasher.update(f"{value.dtype}{value.shape}".encode() + value.tobytes())
    else:
        for part in _parts(value, seen):
            hasher.update(_hash(part, seen))
    seen[id(value)] = (value, hasher.digest())
    return hasher.digest()


def _parts(value: Any, seen: dict[int, tuple[Any, bytes]]) -> list[Any]:
    if isinstance(value, Mapping):
        return ["mapping", *sorted(_hash(item, seen) for item in value.items())]
    if isinstance(value, set | frozenset):
        return ["set", *sorted(_hash(item, seen) for item in value)]
    if isinstance(value, list | tuple | np.ndarray):
        return ["sequence", *value]
    if isinstance(getattr(value, "digest", None), str):
        return [value.digest]
    if hasattr(value, "__qualname__"):
        return [getattr(value, "__module__", None), value.__qualname__]
    if dataclasses.is_dataclass(value):
        return [type(value).__name__, *field_values(value)]
    if hasattr(value, "to_dict"):
        return ["record", value.to_dict()]
    if isinstance(value, torch.utils.data.Dataset) and hasattr(value, "__len__"):
        return ["sequence", *(value[index] for index in range(len(value)))]
    try:
        # What a pickle would hold. A `repr` may leave state out, or hold an address.
        recipe = value.__reduce_ex__(4)
    except Exception:
        return [type(value).__qualname__, re.sub(r"0x[0-9a-f]+", "", repr(value))]
    return (
        [recipe] if isinstance(recipe, str) else [list(p) if isinstance(p, Iterator) else p for p in recipe]
    )
