"""The weights that a run of a script saved."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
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

NEWEST = "Of several files that fit a pattern, the last to be saved is taken."
CLOCK_TICK = 20_000_000  # nanoseconds by which a file's time may lag


class Saved(NamedTuple):
    name: str  # from the spec's folder
    weights: Tensors


def saved_weights(folder: Path, since: int, state: Tensors, pattern: str = "*") -> Iterator[Saved]:
    """The files of this run that fit the pattern and hold weights for this model's state, from the newest."""
    since -= CLOCK_TICK
    files = (
        (time, Path(os.path.relpath(real, folder)).as_posix(), path) for time, real, path in written(since)
    )
    for _, name, path in sorted(files, reverse=True):
        if fnmatchcase(name, pattern) and (weights := _weights(path, state)):
            yield Saved(name, weights)


def _weights(path: Path, state: Tensors) -> Tensors | None:
    with suppress(Exception):  # most files are no checkpoints
        if (kind := format_of(path)) == "safetensors":
            content: Any = safetensors.torch.load(path.read_bytes())
        else:  # a pickle, but one that the script has just written
            content = torch.load(path, map_location="cpu", weights_only=False) if kind != "ONNX" else None
        weights = weights_for(content, state, path)
        if weights.keys() == state.keys():
            return {name: tensor.contiguous().clone() for name, tensor in weights.items()}
    return None


def pattern_for(saved: list[Saved], target: str, where: object) -> str:
    """What finds the target's counterpart in any run. Its name may hold a seed, an epoch or a loss."""
    name, groups = Path(target).name, defaultdict[str, list[Saved]](list)
    for each in saved:
        groups[_general(each.name)].append(each)
    alike = [pattern for pattern in groups if fnmatchcase(Path(os.path.normpath(target)).as_posix(), pattern)]
    alike = alike or [pattern for pattern in groups if fnmatchcase(name, pattern.rpartition("/")[2])]
    if len(alike) == 1:
        files = [Path(each.name).name for each in groups[alike[0]]]
        if len(files) == 1 or files[0] == name:
            return alike[0]
        # It is one of a series, and not the last. Its small whole numbers say which.
        own = re.sub(r"\d+\.\d+|\d{6,}", "*", escape(name))
        if any(fnmatchcase(file, own) for file in files):
            return posixpath.join(posixpath.dirname(alike[0]), own)
    elif len({digest(each.weights) for each in saved}) == 1 or [len(files) for files in groups.values()] == [
        1
    ]:
        return next(iter(groups))
    lines = " or ".join(f'`saves = "{pattern}"`' for pattern in sorted(groups))
    cause = f"it saves several models, and none as {target}"
    raise AuditError(where, cause, f"Under [target], say which the target is: add {lines}. {NEWEST}")


def unsaved(where: object, pattern: str) -> AuditError:
    remedy = (
        f"Under [target], set `saves` to a pattern that finds the target's counterpart in each run. {NEWEST}"
    )
    return AuditError(where, f"one of its runs saved no weights as {pattern}", remedy)


def _general(name: str) -> str:
    """With a star for each number, and for each id such as a tracker gives to a run."""
    return re.sub(r"[0-9a-f]{8,}|\d+(\.\d+)?", "*", escape(name))
