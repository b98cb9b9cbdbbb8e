"""The weights that a run of a script saved."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from glob import escape
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.models.formats import format_of
from gnnguard_audit.models.pytorch.checkpoints import weights_for
from gnnguard_audit.usercode.confinement import written

CLOCK_TICK = 20_000_000  # nanoseconds by which a file's time may lag


class Saved(NamedTuple):
    name: str  # from the spec's folder
    time: int
    weights: Tensors


def saved_weights(folder: Path, since: int, names: Collection[str], pattern: str = "*") -> Iterator[Saved]:
    """The files of this run that fit the pattern and hold weights of these names, from the newest."""
    since -= CLOCK_TICK
    files = (
        (time, Path(os.path.relpath(real, folder)).as_posix(), path) for time, real, path in written(since)
    )
    for time, name, path in sorted(files, reverse=True):
        if fnmatchcase(name, pattern) and (weights := _weights(path, names)):
            yield Saved(name, time, weights)


def _weights(path: Path, names: Collection[str]) -> Tensors | None:
    with suppress(Exception):  # most files are no checkpoints
        if (kind := format_of(path)) == "safetensors":
            content: Any = safetensors.torch.load(path.read_bytes())
        else:  # a pickle, but one that the script has just written
            content = torch.load(path, map_location="cpu", weights_only=False) if kind != "ONNX" else None
        weights = weights_for(content, names, path)
        if weights.keys() == set(names):
            return {name: tensor.contiguous().clone() for name, tensor in weights.items()}
    return None


def pattern_for(saved: list[Saved], target: str, where: object) -> str:
    """What finds the target's counterpart in any run. Its name may hold a seed, an epoch or a date."""
    exact = [each for each in saved if each.name == Path(os.path.normpath(target)).as_posix()]
    exact = exact or [each for each in saved if Path(each.name).name == Path(target).name]
    newest = {_general(each.name): each for each in reversed(saved)}
    if exact:
        general = _general(exact[0].name)
        return general if newest[general] is exact[0] else escape(exact[0].name)
    alike = [pattern for pattern in newest if fnmatchcase(Path(target).name, pattern.rpartition("/")[2])]
    if len(alike) == 1 or len({digest(each.weights) for each in newest.values()}) == 1:
        return [*alike, *newest][0]
    lines = " or ".join(f'`saves = "{pattern}"`' for pattern in sorted(newest))
    cause = f"it saves several models, and none as {target}"
    raise AuditError(where, cause, f"Under [target], say which the target is: add {lines}.")


def _general(name: str) -> str:
    """With a star for each number, and for each id such as a tracker gives to a run."""
    return re.sub(r"[0-9a-f]{8,}|\d+(\.\d+)?", "*", escape(name))
