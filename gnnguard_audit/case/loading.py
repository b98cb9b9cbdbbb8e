"""From what the user names or hands over to a target and suspects."""

import functools
import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from gnnguard_audit.case.case import Target
from gnnguard_audit.case.description import of_model
from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.core.model import Model, Suspect, UnusableFile
from gnnguard_audit.core.outputs import Output
from gnnguard_audit.core.storage import file_digest
from gnnguard_audit.models.binding.uncarried import check_stock_weights
from gnnguard_audit.models.blueprint import Blueprint, Checkpoint, untrained_module
from gnnguard_audit.models.formats import format_of
from gnnguard_audit.models.module import ModuleModel, weights_of
from gnnguard_audit.models.onnx.recovery import recovered
from gnnguard_audit.models.preprocess import Preprocessed, preprocess
from gnnguard_audit.models.pytorch.checkpoints import comparable_weights, weights_for
from gnnguard_audit.models.pytorch.copies import copy_of, untrained
from gnnguard_audit.models.pytorch.file import read_pytorch
from gnnguard_audit.networks.network import Network
from gnnguard_audit.pool.job import ExistingModel
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.recipes.script.recipe import ScriptModel
from gnnguard_audit.services.live import Service
from gnnguard_audit.services.offline import Offline
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.sources import ModelSource, SuspectSource, TargetSource
from gnnguard_audit.tasks.ranking import RankingLevel, can_rank
from gnnguard_audit.usercode.base import Code
from gnnguard_audit.usercode.files import FileCode
from gnnguard_audit.usercode.memory import MemoryCode

# Beside the spec and not in the cache, which users are told that they may delete.
ANSWERS = "gnnguard-answers"
IN_MEMORY = "A PyTorch model in memory"
SERVICE = "A service, whose answers were seen and whose weights were not."
OFFLINE = "A model that its holder ran. Its answers came in a file, and its weights were not seen."
ROUNDING = 1e-4  # between PyTorch and onnxruntime, as a share of the largest answer


def open_target(
    source: TargetSource, dataset: Dataset, folder: Path, runtime: Runtime, script: Recipe | None = None
) -> Target:
    path = folder / source.file
    blueprint, train = _halves(source, folder, script)
    claims: dict[str, Any] = {
        name: getattr(source, name) for name in ("seed", "selected_from", "from_scratch")
    }
    claims["output"] = _declared(source.output, dataset)
    if source.output == "top_k":
        raise AuditError(path, "a target has to give scores, not a list", "Remove `output`.")
    # The model's process, if it has one, ends when the target is collected.
    opened = _open_file(source, blueprint, dataset, folder, runtime, None, ExitStack())
    assert opened.digest is not None
    if opened.defects:
        raise AuditError(path, "the target's file is not sound", " ".join(opened.defects))
    model, claims["description"] = opened.model, opened.description
    if blueprint and not isinstance(model, ModuleModel):
        model = _in_pytorch(opened, blueprint, dataset, str(path), runtime) or model
    if blueprint is None or not isinstance(model, ModuleModel):
        return Target(model=model, digest=opened.digest, existing=None, **claims)
    return Target(
        model=model,
        digest=opened.digest,
        existing=ExistingModel(blueprint, weights_of(model.module)),
        recipe=Recipe(blueprint, train) if train else None,
        **claims,
    )


def untrained_target(
    source: TargetSource, dataset: Dataset, folder: Path, runtime: Runtime, script: Recipe | None = None
) -> Target:
    """Stands for a target that has a recipe and no file yet. It has no weights."""
    blueprint, train = _halves(source, folder, script)
    assert blueprint is not None
    assert train is not None
    check_stock_weights(blueprint, dataset, source.file)
    return Target(
        model=ModuleModel(untrained_module(blueprint, dataset), dataset, source.file, runtime.device),
        digest="",
        existing=ExistingModel(blueprint, {}),
        recipe=Recipe(blueprint, train),
        output=_declared(source.output, dataset),
    )


@contextmanager
def open_suspect(
    source: SuspectSource, dataset: Dataset, folder: Path, runtime: Runtime, target: Recipe | None = None
) -> Iterator[Suspect]:
    """A script's model has no name that a suspect's `build` could give, so it is the default."""
    dataset = _for_output(dataset, source.output, source.name)
    with ExitStack() as stack:
        transform = _code(source.preprocess, source, folder)
        if source.file:
            own = target.blueprint if target and isinstance(target.blueprint, ScriptModel) else None
            blueprint = _blueprint(source, folder) or own
            suspect = _open_file(source, blueprint, dataset, folder, runtime, transform, stack)
        elif client := _code(source.service, source, folder):
            kept = folder / (source.answers or ANSWERS)
            suspect = Suspect(source.name, Service(source.name, client, dataset, kept), description=SERVICE)
        else:
            offline = Offline(folder / str(source.queries), folder / str(source.answers), dataset)
            stack.callback(offline.close)
            suspect = Suspect(source.name, offline, offline.digest, description=OFFLINE)
        yield _finished(suspect, transform, _declared(source.output, dataset))


def opened_in_turn(
    openers: Mapping[str, Callable[[], AbstractContextManager[Suspect]]],
) -> Generator[Suspect]:
    """Each is closed before the next is opened. One that cannot be opened has its error as its model."""
    for name, opened in openers.items():
        with ExitStack() as stack:
            try:
                suspect = stack.enter_context(opened())
            except UnusableFile as error:
                suspect = Suspect(name, error, error.digest, error.weights)
            except AuditError as error:
                suspect = Suspect(name, UnusableFile(error))
            yield suspect


def target_from_memory(
    module: nn.Module | Mapping[str, Any],
    dataset: Dataset,
    runtime: Runtime,
    *,
    build: Callable[[], nn.Module] | Architecture | None = None,
    train: Callable[..., Any] | Training | None = None,
    depends: Sequence[Path] = (),
    seed: int | None = None,
    selected_from: int = 1,
    from_scratch: bool = False,
) -> Target:
    """A trained module, which is not changed, or a state dict with its `build`."""
    blueprint: Blueprint
    if build is not None:
        blueprint = build if isinstance(build, Architecture) else MemoryCode.of(build, depends)
    elif isinstance(module, Network):
        blueprint = module.architecture
    elif train is not None or not isinstance(module, nn.Module):
        remedy = "Give `build` too: a function that returns a new, untrained model."
        raise AuditError("the target", "there is no way to build it anew", remedy)
    else:
        module = copy_of(module)
        blueprint = replace(MemoryCode.of(functools.partial(untrained, module)), label=type(module).__name__)
    model = _fitted(module, blueprint, dataset, "the target", runtime)
    weights = weights_of(model.module)
    steps = MemoryCode.of(train, depends) if callable(train) else train
    return Target(
        model=model,
        digest=digest(weights),
        existing=ExistingModel(blueprint, weights),
        recipe=Recipe(blueprint, steps) if steps else None,
        seed=seed,
        selected_from=selected_from,
        imitated=build is None and not isinstance(module, Network),
        from_scratch=from_scratch,
        description=of_model(IN_MEMORY, model, comparable_weights(model.module)),
    )


@contextmanager
def suspect_from_memory(
    name: str,
    model: nn.Module | Callable[..., Any] | str | os.PathLike[str],
    dataset: Dataset,
    folder: Path,
    runtime: Runtime,
    *,
    preprocess: Callable[..., Any] | None = None,
    output: Output | None = None,
    source: SuspectSource | None = None,
    build: Callable[[], nn.Module] | None = None,
) -> Iterator[Suspect]:
    """A module, which is not changed; the path of a model file; or a function that asks a service.

    `source` has a file's other keys, and `build` may stand in for its key of that name.
    """
    dataset = _for_output(dataset, output, name)
    with ExitStack() as stack:
        transform = MemoryCode.of(preprocess) if preprocess else None
        if isinstance(model, nn.Module):
            module = copy_of(model)
            identity, weights = digest(weights_of(module)), comparable_weights(module)
            own = ModuleModel(module, dataset, name, runtime.device)
            suspect = Suspect(name, own, identity, weights, description=of_model(IN_MEMORY, own, weights))
        elif isinstance(model, str | os.PathLike):
            source = source or SuspectSource(name=name, file=os.fspath(model), output=output)
            blueprint = MemoryCode.of(build) if build else _blueprint(source, folder)
            suspect = _open_file(source, blueprint, dataset, folder, runtime, transform, stack)
        elif callable(model):
            service = Service(name, MemoryCode.of(model), dataset, folder / ANSWERS)
            suspect = Suspect(name, service, description=SERVICE)
        else:
            remedy = "Give a torch module, the path of a model file, or a function."
            raise AuditError(name, f"a {type(model).__name__} is no model", remedy)
        yield _finished(suspect, transform, _declared(output, dataset))


def _open_file(
    source: TargetSource | SuspectSource,
    blueprint: Blueprint | None,
    dataset: Dataset,
    folder: Path,
    runtime: Runtime,
    transform: Code | None,
    stack: ExitStack,
) -> Suspect:
    name, path = getattr(source, "name", "the target"), folder / str(source.file)
    kind = format_of(path)
    what = f"The {kind} file {path.name}"
    if kind == "ONNX":
        from gnnguard_audit.models.onnx.file import OnnxFile
        from gnnguard_audit.models.onnx.model import OnnxModel

        file = OnnxFile(path)
        example = preprocess(dataset.sample, transform) if transform else dataset.sample
        try:
            runner = OnnxModel(file, source, dataset.level, dataset.head, example)
        except AuditError as error:
            raise UnusableFile(error, file.digest, file.weights()) from error.__cause__
        stack.callback(runner.close)
        weights = file.weights()
        description = of_model(what, runner, weights)
        return Suspect(name, runner, file.digest, weights, defects=runner.defects(), description=description)
    script = blueprint.path if isinstance(blueprint, FileCode) else None
    saved = read_pytorch(path, kind, source.trust, folder, getattr(blueprint, "defined", script))
    try:
        if isinstance(saved, nn.Module) and not (blueprint and isinstance(source, TargetSource)):
            model = ModuleModel(saved, dataset, str(path), runtime.device)
        elif blueprint is None:
            remedy = 'Add `build = "file.py:function"`, or `architecture` for one of PyG\'s stock models.'
            raise AuditError(path, "it holds weights, and nothing says what model they belong to", remedy)
        else:
            if transform and isinstance(blueprint, Architecture):  # its first layer takes the new features
                dataset = replace(dataset, graph=preprocess(dataset.graph, transform))
            model = _fitted(saved, blueprint, dataset, str(path), runtime)
    except AuditError as error:
        raise UnusableFile(error, file_digest(path), comparable_weights(saved)) from error.__cause__
    weights = comparable_weights(model.module)
    return Suspect(name, model, file_digest(path), weights, description=of_model(what, model, weights))


def _fitted(saved: Any, blueprint: Blueprint, dataset: Dataset, where: str, runtime: Runtime) -> ModuleModel:
    check_stock_weights(blueprint, dataset, where)
    state = untrained_module(blueprint, dataset).state_dict(keep_vars=True)
    return Checkpoint(blueprint, weights_for(saved, state, where), where).load(dataset, runtime.device)


def _in_pytorch(
    exported: Suspect, blueprint: Blueprint, dataset: Dataset, where: str, runtime: Runtime
) -> ModuleModel | None:
    """The model that an ONNX file was exported from. A line-up needs it: the target must run as twins do."""
    state = untrained_module(blueprint, dataset).state_dict(keep_vars=True)
    weights = recovered(exported.weights or {}, state)
    if weights is None:
        return None
    with suppress(AuditError):
        model = Checkpoint(blueprint, weights, where).load(dataset, runtime.device)
        own, theirs = (each.ask(dataset.sample) for each in (model, exported.model))
        if own.shape == theirs.shape and (own - theirs).abs().max() <= ROUNDING * theirs.abs().max():
            return model
    return None


def _for_output(dataset: Dataset, output: Output | None, name: str) -> Dataset:
    """A suspect that only ranks is called in another way."""
    if output != "top_k":
        return dataset
    if not can_rank(dataset):
        remedy = "Check `output`. The links must join two kinds of node, or have relations."
        raise AuditError(
            name, "only a recommender or a knowledge graph can be asked for a top-k list", remedy
        )
    return replace(dataset, task=replace(dataset.task, level=RankingLevel()))


def _declared(output: Output | None, dataset: Dataset) -> Output | None:
    """Where pairs of nodes are asked, the level has turned embeddings into scores already."""
    return (
        None
        if output == "embeddings" and (dataset.level.unit, dataset.level.arity) == ("node", 2)
        else output
    )


def _finished(suspect: Suspect, transform: Code | None, output: Output | None) -> Suspect:
    model: Model = Preprocessed(suspect.model, transform) if transform else suspect.model
    return replace(suspect, model=model, output=output)


def _halves(
    source: TargetSource, folder: Path, script: Recipe | None
) -> tuple[Blueprint | None, Training | Code | None]:
    if script:
        return script.blueprint, script.train
    return _blueprint(source, folder), _code(source.train, source, folder) or source.training


def _blueprint(source: ModelSource, folder: Path) -> Blueprint | None:
    return source.architecture or _code(source.build, source, folder)


def _code(reference: str | None, source: ModelSource, folder: Path) -> Code | None:
    return FileCode.load(reference, folder, [Path(file) for file in source.depends]) if reference else None
