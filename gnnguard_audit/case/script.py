"""From a spec that names a script to its recipe and its data. What the watched runs show is cached."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from gnnguard_audit.case.reproduce import CONFIRMING
from gnnguard_audit.core.conversion import LABELS, store_of, types_of
from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import derive_seed, digest
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.data.loading import load_dataset
from gnnguard_audit.pool.cache import Cache
from gnnguard_audit.pool.keys import Keys
from gnnguard_audit.pool.versions import versions
from gnnguard_audit.pool.workers import check_device, reproducible
from gnnguard_audit.recipes.recipe import Recipe, weight_distance
from gnnguard_audit.recipes.script.handover import Handover, TrainingData
from gnnguard_audit.recipes.script.recipe import Hints, Script, ScriptLayout, ScriptModel
from gnnguard_audit.recipes.script.sighting import Sighting, watched_run
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.sources import DataSource, TargetSource
from gnnguard_audit.tasks import get_task
from gnnguard_audit.tasks.labelled import is_graph
from gnnguard_audit.tasks.pair_forms import lists_pairs, read_pairs
from gnnguard_audit.usercode.reads import collecting
from gnnguard_audit.usercode.script import ScriptCode

FUNCTIONS = "`build` and `train` functions, and a `load` that returns the target's split"
OTHER = derive_seed("another run")


@dataclass(frozen=True)
class Watched:
    code: ScriptCode
    hints: Hints
    seen: Sighting  # from the owner's seed, if there is one
    shares_split: bool = False
    # Where the script sets no seed for its split: a run from the owner's seed on another one.
    elsewhere: Tensors | None = None

    @property
    def recipe(self) -> Recipe:
        seen, data = self.seen, self.seen.data
        usable = isinstance(data, TrainingData) and not data.obstacle
        layout = ScriptLayout(
            hints=self.hints,
            model=seen.model,
            saves=seen.saves,
            handover=data.handover if usable and isinstance(data, TrainingData) else Handover(),
            shares_split=self.shares_split,
            obstacle=data.obstacle if isinstance(data, TrainingData) else data.cause,
        )
        script = Script.of(self.code, layout)
        return Recipe(ScriptModel.of(script), script)

    def dataset(self, task_name: str, source: DataSource, folder: Path) -> Dataset:
        """A source under [data] serves where the script's own data was not found."""
        seen, data = self.seen, self.seen.data
        if isinstance(data, TrainingData):
            task = get_task(task_name, source.node_type, source.edge_type, source.attributes)
            dataset = task.prepare(data.source, f"the data of {self.code}")
        elif source.is_empty:
            raise data
        else:
            dataset = load_dataset(task_name, source, folder)
        gives_embeddings = len(seen.answer) == 2 and seen.answer[1] > max(2, dataset.head.width)
        if seen.partners and gives_embeddings and task_name != "embedding":
            cause = (
                f"its answers come from `{seen.name}` and `{seen.partners[0]}`, and no one module holds both"
            )
            remedy = f'Set `task = "embedding"` to audit `{seen.name}` as an encoder. Or give {FUNCTIONS}.'
            raise AuditError(self.code, cause, remedy)
        return dataset

    def confirm(self, target: Tensors) -> None:
        near = weight_distance(self.seen.weights, target)
        if self.elsewhere and near >= CONFIRMING * weight_distance(self.seen.weights, self.elsewhere):
            raise _unrepeatable(self.code, "a replay from the owner's seed does not give the target")


@dataclass(frozen=True)
class WatchScript:
    """What the result goes by in the cache, as a job's does."""

    script: ScriptCode
    digest: str

    def needs(self) -> Sequence[Any]:
        return ()


def watched(target: TargetSource, data: DataSource, folder: Path, runtime: Runtime) -> Watched:
    code = ScriptCode.load(
        str(target.script), folder, target.args, target.seed, target.depends, target.max_seconds
    )
    hints = Hints(target=target.file, model=target.variable, graph=data.variable, saves=target.saves)
    device = "cpu" if runtime.scheduler else runtime.device
    cache, job = (
        Cache(runtime.cache.resolve()),
        WatchScript(code, digest("watch", code, code.arguments, code.secret, hints)),
    )
    keys = Keys(cache, digest(device.partition(":")[0], versions()), remote=False)
    if content := cache.read(keys.of(job)):
        # A pickle, but from a cache that is as trusted as the script beside it.
        return Watched(code, *torch.load(io.BytesIO(content), weights_only=False))
    check_device(device)
    with reproducible(), torch.enable_grad(), collecting({}) as reads:
        found = _watch(code, hints, torch.device(device), target.args)
    torch.save((found.hints, found.seen, found.shares_split, found.elsewhere), file := io.BytesIO())
    # The first run may have had PyG process its data, and so have read a folder that has since changed.
    cache.write(keys.new(job, dict.fromkeys(reads)), file.getvalue())
    return found


def _watch(code: ScriptCode, hints: Hints, device: torch.device, args: Sequence[str]) -> Watched:
    run, secret = partial(watched_run, code, hints, device), code.secret
    with collecting({}) as reads:
        seen = run(derive_seed("first run") if secret is None else secret)
    read = {os.path.normpath(code.folder / each.name) for each in reads if each.kind == "content"}
    resumes = tuple(name for name in seen.files if os.path.normpath(code.folder / name) in read)
    if not set(resumes) <= set(hints.hidden):
        return _watch(code, replace(hints, resumes=(*hints.resumes, *resumes)), device, args)
    run = partial(watched_run, code, replace(hints, saves=seen.saves), device)
    other = run(OTHER)
    _check_seed(code, seen, other, args)
    found = Watched(code, hints, seen)
    if (own := _data_of(seen)) == _data_of(other):
        return found
    if secret is None:
        raise _unrepeatable(code, "no `seed` under [target] says which the target had")
    if _data_of(again := run(secret, unseeded=OTHER)) != own:
        found = replace(found, elsewhere=again.weights)
    data = seen.data
    given = (data.handover, data.source) if isinstance(data, TrainingData) and not data.obstacle else None
    if given is None or _data_of(run(OTHER, given=given)) != own:
        cause = "its split depends on the seed of its model, and twins cannot be given the target's"
        raise AuditError(code, cause, f"Give {FUNCTIONS}.")
    return replace(found, shares_split=True)


def _check_seed(code: ScriptCode, seen: Sighting, other: Sighting, args: Sequence[str]) -> None:
    if (own := seen.seed) is None or own != other.seed:
        return
    if code.secret is not None:
        cause = (
            f"its first weights come from the seed that is set at {own.place}, which is not the declared one"
        )
        raise AuditError(
            code,
            cause,
            "Give the `args` that pass the declared seed to it, or declare the number that it sets there.",
        )
    if any(argument.rpartition("=")[2] == str(own.value) for argument in args):
        cause = f"one of its `args` is the seed that it sets at {own.place}, and the flag does not say so"
        raise AuditError(code, cause, "Under [target], add `seed = N` with that number.")


def _data_of(seen: Sighting) -> str:
    """Without the non-links of a link split: PyG draws them from `random`, which few scripts seed."""
    if not isinstance(seen.data, TrainingData):
        return seen.rows
    source = seen.data.source
    if not (isinstance(source, dict) and is_graph(source["train"])):
        return digest(source)
    kinds = [kind for kind in types_of(source["train"])[1] if lists_pairs(store_of(source["train"], kind))]
    links = [pairs.links() for kind in kinds for pairs in read_pairs(source, kind).values()]
    stores = (store.items() for store in source["train"].stores)
    return digest(links, [value for items in stores for name, value in items if not LABELS.fullmatch(name)])


def _unrepeatable(code: ScriptCode, why: str) -> AuditError:
    cause = f"it trains on other data or another split each time, and {why}"
    return AuditError(code, cause, f"Give the `args` that fix its seed. Or give {FUNCTIONS}.")
