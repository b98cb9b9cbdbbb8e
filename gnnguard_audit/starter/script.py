"""What `gnnguard init SCRIPT` writes: a spec for that script, from what a run of it shows."""

import json
import math
import os
from collections.abc import Sequence
from pathlib import Path

from torch_geometric.data import Data

from gnnguard_audit.case.script import watched
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.recipes.script.handover import TrainingData
from gnnguard_audit.recipes.script.sighting import Sighting
from gnnguard_audit.registration.files import SPEC_SUFFIX, write_new
from gnnguard_audit.settings.arguments import SEED, seed_in, with_placeholder
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.secrets_file import NAME, SecretsFile
from gnnguard_audit.settings.sources import DataSource, TargetSource
from gnnguard_audit.tasks.guess import task_of
from gnnguard_audit.tasks.labelled import is_graph

UNKNOWN = "model.pt"
SUSPECT = """
# Each suspect is one test: an ONNX file, or weights that fit the script's model.
# [[suspects]]
# name = "vendor"
# file = "vendor.onnx"
"""


def write_spec(script: Path, args: Sequence[str], file: Path | None, runtime: Runtime) -> list[Path]:
    """In the current folder, from which the script is then run. Returns the spec, and any file of secrets."""
    folder, seed = Path.cwd(), seed_in(args)
    path, secrets = folder / f"{script.stem}{SPEC_SUFFIX}", SecretsFile(folder)
    if os.path.lexists(path):
        raise AuditError(path, "it exists already", "Move it, or run `gnnguard check` on it.")
    name, args = _relative(script), with_placeholder(args, seed)
    target = TargetSource(file=_relative(file) if file else UNKNOWN, script=name, args=args, seed=seed)
    try:
        seen = watched(target, DataSource(), folder, runtime).seen
    except AuditError as error:
        if "Under [" not in error.remedy:
            raise
        write_new(path, _text(None, target.file, name, args).encode())
        raise AuditError(error.where, error.cause, f"Wrote {path.name} without it. {error.remedy}") from None
    saved = target.file if file or not seen.saved_as else _existing(seen)
    is_secret = seed is not None and any(SEED in argument for argument in args)
    if seed is not None and is_secret:
        if secrets.target_seed(saved) not in (None, seed):
            raise AuditError(NAME, f"it holds another seed for {saved}", "Check the seed in the arguments.")
        secrets.add_target(saved, seed)
    write_new(path, _text(seen, saved, name, args).encode())
    return [path, *[secrets.path] * is_secret]


def _relative(path: Path) -> str:
    return Path(os.path.relpath(path)).as_posix()


def _existing(seen: Sighting) -> str:
    """A name that holds an epoch or a date may differ in the owner's own run."""
    name = str(seen.saved_as)
    alike = [] if os.path.exists(name) else list(Path().glob(str(seen.saves)))
    return _relative(alike[0]) if len(alike) == 1 else name


def _text(seen: Sighting | None, file: str, script: str, args: Sequence[str]) -> str:
    lines = {"file": file, "script": script, **({"args": list(args)} if args else {})}
    target = "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in lines.items())
    return f'task = "{_task(seen)}"\n\n[target]\n{target}\n[privacy]\n{SUSPECT}'


def _task(seen: Sighting | None) -> str:
    if seen is None or not isinstance(seen.data, TrainingData):
        return "node-classification"
    source = seen.data.source
    # An encoder's loss uses the answers for all nodes, whatever labels its graph has.
    if is_graph(source) and seen.uses_all_rows and len(seen.answer) == 2:
        labels = [store.y for store in source.node_stores if "y" in store]
        if not any(seen.answer[1] in (*y.shape[1:], int(y.max()) + 1, 1) for y in labels):
            return "embedding"
    if isinstance(source, dict) and is_graph(source["train"]):  # its links are split, whatever its nodes have
        source = source["train"].clone()
        for store in source.node_stores:
            del store["y"]
    task, width = task_of(source), math.prod(seen.answer[1:])
    if task == "edge-classification" and width == 1 and not isinstance(seen.data.source, Data):
        return "edge-regression"  # ratings are whole numbers too
    return task
